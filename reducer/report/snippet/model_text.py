"""The model of a snippet, in ONNX's text syntax, as old releases of onnx read it too."""

import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import onnx
from onnx import ModelProto, TensorProto, numpy_helper

from reducer.graph import walk
from reducer.graph.anonymize import anonymize
from reducer.graph.case import Case
from reducer.graph.clutter import drop_metadata, messages_in
from reducer.graph.save import whole_model
from reducer.graph.store import Array
from reducer.report.snippet.literals import NoSnippet, wrapped

MOST_IN_TEXT = 32
_PLAIN_NAME = re.compile(r"[A-Za-z_]\w{0,19}|", re.ASCII)
_KEYWORDS = {name.lower() for name in TensorProto.DataType.keys()}  # noqa: SIM118
_KEYWORDS |= {"seq", "map", "optional", "sparse_tensor", "inf", "infinity", "nan"}
_FLOAT_ATTRIBUTE = re.compile(r": floats? = (?:\[.*?\]|[^,>]+)")
_WHOLE_NUMBER = re.compile(r"(?<![\w.])(?<!e[-+])\d+(?![\w.])")


@dataclass(frozen=True)
class ModelText:
    text: str
    weights: dict[str, Array]
    """The initializers that numpy spells better: large ones, and float16, which the text syntax
    gives as bit patterns."""
    case: Case
    """Under the names that the text has."""


def model_texts(case: Case) -> Iterator[ModelText]:
    """First the one that reads best. Then one with all the names, on which a bug may depend."""
    symbols = (m.dim_param for m in messages_in(case.model) if hasattr(m, "dim_param"))
    graphs = (graph.name for graph in walk.all_graphs(case.model))
    names = {*walk.tensor_names(case.model), *symbols, *graphs}
    are_plain = all(_PLAIN_NAME.fullmatch(name) and name not in _KEYWORDS for name in names)
    yield _model_text(case if are_plain else anonymize(case)[0], node_names=False)
    yield _model_text(case, node_names=True)


def _model_text(case: Case, *, node_names: bool) -> ModelText:
    model = deepcopy(whole_model(case))
    drop_metadata(model)
    for node in () if node_names else walk.all_nodes(model):
        node.ClearField("name")
    arrays = {tensor.name: case.store.get(tensor) for tensor in case.model.graph.initializer}
    weights = {n: x for n, x in arrays.items() if x.size > MOST_IN_TEXT or x.dtype == "float16"}
    walk.remove(model.graph.initializer, lambda tensor: tensor.name in weights)
    try:
        printed = str(onnx.printer.to_text(model)).strip()
    except UnicodeDecodeError:
        raise NoSnippet("the model holds strings that are not UTF-8") from None
    for text in (_tidied(printed), printed):  # tidying may have touched a string of the model's
        if _reads_back(text, model):
            return ModelText(text, weights, case)
    raise NoSnippet("ONNX's text syntax cannot hold this model exactly")


def _tidied(text: str) -> str:
    text = re.sub(r"\A<\s*(.*?)\s*>", lambda m: f"<{' '.join(m[1].split())}>", text, flags=re.S)
    text = text.replace("=  {", "= {").replace(") \n", ")\n")
    # Older parsers take neither "" for an operand that is left out, nor 1 for a float.
    text = re.sub(r'(?:(?<=\()|(?<=, ))""(?=[,)])', "", text)
    text = _FLOAT_ATTRIBUTE.sub(lambda found: _WHOLE_NUMBER.sub(r"\g<0>.0", found[0]), text)
    return "\n".join(part for line in text.split("\n") for part in wrapped(line))


def _reads_back(text: str, model: ModelProto) -> bool:
    try:
        return _canonical(onnx.parser.parse_model(text)) == _canonical(deepcopy(model))
    except (onnx.parser.ParseError, ValueError, IndexError):  # the last is C++'s out_of_range
        return False


def _canonical(model: ModelProto) -> bytes:
    """The parser stores numbers in other fields, and sets some strings to nothing."""
    for message in messages_in(model):
        if isinstance(message, TensorProto):
            message.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(message), message.name))
        for field, value in message.ListFields():
            if isinstance(value, str) and not value:
                message.ClearField(field.name)
    return bytes(model.SerializeToString(deterministic=True))
