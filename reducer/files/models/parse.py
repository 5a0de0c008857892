"""A model's protobuf from a file: binary, ONNX's text syntax, textproto or JSON, by content."""

import re
import warnings
from pathlib import Path

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto

from reducer.files import wire
from reducer.files.foreign import refuse_as_model
from reducer.files.refusal import FETCH_AGAIN, Refusal, amount, gist
from reducer.files.text import as_text, check_nesting, read_text

_COMMENTS = re.compile(r"(?:\s++|#[^\n]*+)*+")
_FIELD = re.compile(rf"(?:{'|'.join(ModelProto.DESCRIPTOR.fields_by_name)})\s*[:{{<]")
_HEADERLESS = re.compile(r'(?:\w+|"[^"\n]*")\s*\(')
_NOT_A_MODEL = "it is not an ONNX model, or is damaged. Check the path, or export it again."


def parse_model(path: Path, head: bytes) -> ModelProto:
    """The model as the file has it. Large tensors may be references into the file."""
    try:
        model = _parse_binary(path, head) if as_text(head) is None else _parse_text(read_text(path))
        if not model.HasField("graph"):
            raise Refusal(
                "it holds no graph, so it is truncated or not an ONNX model. Check the path, or "
                "export it again."
            )
    except Refusal:
        refuse_as_model(head)
        raise
    return model


def _parse_binary(path: Path, head: bytes) -> ModelProto:
    try:
        return wire.read_message(path, ModelProto)
    except DecodeError as error:
        # Writers put ir_version, field 1, first.
        if isinstance(error, wire.Truncated) and head.startswith(b"\x08"):
            size = amount(path.stat().st_size)
            raise Refusal(f"it is truncated: it breaks off after {size}. {FETCH_AGAIN}") from None
        raise Refusal(_NOT_A_MODEL) from None


def _parse_text(text: str) -> ModelProto:
    check_nesting(text)
    start = _COMMENTS.match(text)
    at = start.end() if start else 0
    try:
        if text.startswith("{", at):
            syntax = "JSON form of an ONNX model"
            model = json_format.Parse(text[at:], ModelProto())
        elif _FIELD.match(text, at):
            syntax = "textproto of an ONNX model"
            with warnings.catch_warnings(action="ignore"):  # about unknown escapes, which it keeps
                model = text_format.Parse(text, ModelProto())
        elif text.startswith("<", at) or _HEADERLESS.match(text, at):
            syntax = "ONNX text syntax"
            model = onnx.parser.parse_model(text)
        else:
            raise Refusal(_NOT_A_MODEL)
        return wire.parse(model.SerializeToString(), ModelProto)  # holds it to the same depth
    except (
        json_format.Error,
        text_format.Error,
        onnx.parser.ParseError,
        DecodeError,
        ValueError,  # these are how C++ exceptions arrive, and RecursionError
        IndexError,
        RuntimeError,
        OverflowError,
        TypeError,
    ) as error:
        raise Refusal(
            f"it is not valid {syntax} ({gist(error)}). Correct it, or give the binary .onnx."
        ) from None
