"""Short names for nodes and tensors, which exporters name by their whole path in the network."""

import re
from collections import Counter
from collections.abc import Iterable

LONG_NAME = 24
"""Where no name is longer, all are shown as they are."""
SHORTENED = "Long names are cut to their ends."
_FIRST_OUTPUT = "_output_0"
_SHORTEST_DOTTED = len("weight") + 1  # that word alone says too little
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')


class ShortNames:
    """/encoder/layer.0/Add becomes Add, with as much of its path as tells it from the others.

    PyTorch calls that node's result /encoder/layer.0/Add_output_0, which becomes Add too.
    """

    def __init__(self, nodes: Iterable[str], tensors: Iterable[str]) -> None:
        nodes, tensors = set(filter(None, nodes)), set(filter(None, tensors))
        self._short: dict[str, str] = {}
        if any(len(name) > LONG_NAME for name in nodes | tensors):
            stems = {name: name for name in nodes | tensors}
            for name in tensors - nodes:
                stem = name.removesuffix(_FIRST_OUTPUT)
                stems[name] = stem if stem and stem not in tensors else name
            uses = Counter(end for stem in set(stems.values()) for end in _ends(stem))
            for name, stem in stems.items():
                short = next((end for end in _ends(stem) if uses[end] == 1), stem)
                self._short |= {name: short} if short != name else {}

    def __bool__(self) -> bool:
        return bool(self._short)

    def __call__(self, name: str) -> str:
        return self._short.get(name, name)

    def of_box(self, tensor: str) -> str:
        """In a box of its own, a tensor called Add would pass for a node."""
        short = self(tensor)
        return short if tensor.endswith(short) else short + _FIRST_OUTPUT

    def in_model_text(self, text: str) -> str:
        """ONNX's text syntax has a name in quotes unless it is an identifier."""

        def shortened(quoted: re.Match[str]) -> str:
            if (short := self._short.get(quoted[1])) is None:
                return quoted[0]
            return short if short.isidentifier() and short.isascii() else f'"{short}"'

        return _QUOTED.sub(shortened, text)


def _ends(name: str) -> list[str]:
    """From the shortest to the whole."""
    separator, least = ("/", 1) if "/" in name else (".", _SHORTEST_DOTTED)
    ends = [name[at + 1 :] for at in reversed(range(len(name))) if name[at] == separator]
    return [*(end for end in ends if len(end) >= least and not end[0].isdigit()), name]
