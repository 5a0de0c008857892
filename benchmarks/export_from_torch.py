"""Exports the benchmark's models that are not published as ONNX, into the folder that is named.

Started by path, in an interpreter that has torch, transformers and onnx.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers

PAST_TOKENS = 32


class Decoder(torch.nn.Module):
    """One step of generation, with the KV cache as plain inputs and outputs."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, token, *past):
        cache = transformers.DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(key, value, layer)
        logits = self.model(input_ids=token, past_key_values=cache, use_cache=True).logits
        return logits, *cached(cache)


def cached(cache):
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def export(module, inputs, outputs, folder):
    folder.mkdir(parents=True, exist_ok=True)
    names = {"input_names": list(inputs), "output_names": outputs}
    path, values = str(folder / "model.onnx"), tuple(inputs.values())
    torch.onnx.export(module.eval(), values, path, **names, opset_version=17, dynamo=False)
    np.savez(folder / "inputs.npz", **{name: each.numpy() for name, each in inputs.items()})


@torch.no_grad()
def main(folder):
    torch.manual_seed(0)
    eager = {"attn_implementation": "eager"}
    gpt2 = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2", **eager)
    prompt = torch.randint(100, 20000, (1, PAST_TOKENS + 1))
    past = cached(gpt2(prompt[:, :-1], use_cache=True).past_key_values)
    inputs = {"token": prompt[:, -1:]} | {f"past_{at}": each for at, each in enumerate(past)}
    outputs = ["logits", *(f"present_{at}" for at in range(len(past)))]
    export(Decoder(gpt2), inputs, outputs, folder / "gpt2")

    classifier = transformers.AutoModelForImageClassification
    vit = classifier.from_pretrained("google/vit-base-patch16-224", **eager)
    image = torch.nn.functional.interpolate(torch.randn(1, 3, 14, 14), size=224, mode="bicubic")
    export(vit, {"pixel_values": image}, ["logits"], folder / "vit")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
