"""Writes the files beside this one. It needs PyTorch, which the tests themselves do not."""

import os
import pickle

import torch

os.chdir(os.path.dirname(os.path.abspath(__file__)))
x, k = torch.tensor([[0.1, -2.5, 3.0], [1e-8, 0.0, 7e20]]), torch.tensor([2, 0])  # as in formats.py
torch.save({"x": torch.nn.Parameter(x), "k": k}, "dict.pt")
torch.save((x, k), "tuple.pt", pickle_protocol=4)
torch.save({"x": x, "k": k}, "old.pt", _use_new_zipfile_serialization=False)
with open("plain.pkl", "wb") as file:
    pickle.dump({"x": x, "k": k}, file)

table = torch.arange(12).reshape(3, 4)
types = "bool uint8 int8 int16 uint16 int32 float16 bfloat16 float64 float8_e4m3fn complex64"
module = torch.nn.Module()
for name, tensor in {
    "transposed": table.T,
    "sliced": table[1:, 1::2],
    "expanded": table[2].expand(2, 4),
    "scalar": table[1, 2],
    "empty": table[3:],
    **{f"as_{name}": table.to(getattr(torch, name))[0, 1:] for name in types.split()},
}.items():
    module.register_buffer(name, tensor)
torch.save(module.state_dict(), "views.pt")
torch.save(torch.nn.Linear(2, 2), "module.pt")
torch.save(torch.tensor([1j]).conj(), "conjugate.pt")
torch.save(x.to_sparse(), "sparse.pt")
