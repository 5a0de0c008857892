"""Writes the files beside this one. It needs PyTorch, which the tests themselves do not."""

import os
import re

import numpy as np
import onnx
import torch
from torch import nn

os.chdir(os.path.dirname(os.path.abspath(__file__)))


class Position(nn.Module):
    """It counts in Python, so an export keeps the count of the call that was traced."""

    def __init__(self):
        super().__init__()
        self.seen = 0

    def forward(self, x):
        return x + torch.sin(x * (1 + self.seen))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU(inplace=True))
        self.mix, self.position, self.gate = nn.Linear(6, 6), Position(), nn.Linear(6, 6)
        self.output, self.head = nn.LayerNorm(6), nn.Linear(24, 3)

    def forward(self, x):
        x = self.position(self.mix(self.stem(x)))
        return self.head(self.output(x * torch.sigmoid(self.gate(x))).flatten(1))


def without_folders(path):
    """Stack traces name the folders of this machine."""
    model = onnx.load(path)
    for node in model.graph.node:
        for note in node.metadata_props:
            note.value = re.sub(r'File "[^"]*/(torch/|write_samples)', r'File "\1', note.value)
    onnx.save(model, path)


torch.manual_seed(0)
model, x = Net().eval(), torch.randn(1, 2, 8)
model.stem[1].running_var.uniform_(0.2, 3)
names = {"input_names": ["x"], "output_names": ["logits"]}
torch.onnx.export(model, (x,), "torchscript.onnx", dynamo=False, **names)
torch.onnx.export(model, (x,), "dynamo.onnx", dynamo=True, external_data=False, **names)
without_folders("dynamo.onnx")
model.position.seen = 5

saved = {}


def keep(name):
    def hook(module, inputs, output):
        saved[name] = torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, output)

    return hook


for name, module in model.named_modules():
    module.register_forward_hook(keep(name or "logits"))
with torch.no_grad():
    model(x)
torch.save(saved, "activations.pt")
np.savez("inputs.npz", x=x.numpy())
