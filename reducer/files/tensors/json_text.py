"""JSON: plain lists and objects, and the arrays and results that Polygraphy encodes in it."""

import base64
import io
import json
from collections import Counter
from typing import Any

from reducer.files.archive import is_zip, open_zip, pytorch_folder
from reducer.files.refusal import FETCH_AGAIN, Refusal, gist, listing
from reducer.files.tensors.npy import MAGIC, read_npy
from reducer.files.tensors.zips import read_pytorch
from reducer.files.text import check_nesting

_OLD_MARK = "__polygraphy_encoded_"


def parse_json(text: str) -> object:
    """Polygraphy's results come back as a list with a dict of arrays for each iteration."""
    check_nesting(text)
    try:
        return json.loads(text, object_pairs_hook=_decode)
    except json.JSONDecodeError as error:
        raise Refusal(
            f"it is not valid JSON ({error.msg.removesuffix(' at')} at line {error.lineno}, column "
            f"{error.colno}). Correct it there, or save it again."
        ) from None
    except (ValueError, RecursionError) as error:
        raise Refusal(f"it is not valid JSON ({gist(error)}). {FETCH_AGAIN}") from None


def _decode(pairs: list[tuple[str, Any]]) -> object:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        twice = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
        raise Refusal(f"it gives {listing(twice)} more than once. Keep one of each.")
    old = next((key.removeprefix(_OLD_MARK) for key in fields if key.startswith(_OLD_MARK)), None)
    match fields.get("polygraphy_class", old), fields:
        case None, _:
            return fields
        case ("ndarray", {"array": str(payload)}) | (_, {"tensor": str(payload)}):
            return _array(payload)
        case "LazyArray" | "LazyNumpyArray", {"values": values}:
            return values
        case "IterationResult", {"outputs": dict(outputs)}:
            return outputs
        case "RunResults", {"lst": [[_, list(iterations)]]}:
            return iterations
        case "RunResults", {"lst": [[first, _], [second, _], *_]}:
            raise Refusal(
                f"it holds the results of several runners ({listing([first, second])}), and "
                "either could be meant. Save those of one."
            )
    raise Refusal(
        "it holds a Polygraphy object that is damaged, or neither inputs nor outputs. Save them "
        "with --save-inputs or --save-outputs."
    )


def _array(payload: str) -> object:
    try:
        old = payload.startswith((MAGIC.decode("latin-1"), "PK\x03\x04"))
        data = payload.encode("latin-1") if old else base64.b64decode(payload)
    except ValueError:
        raise Refusal(f"one of its arrays is not valid base64. {FETCH_AGAIN}") from None
    if not is_zip(data):
        return read_npy(io.BytesIO(data))
    with open_zip(io.BytesIO(data)) as archive:
        if folder := pytorch_folder(archive.namelist()):
            return read_pytorch(archive, folder)
        for name in archive.namelist():
            return read_npy(archive.open(name))
    raise Refusal(f"one of its arrays is empty. {FETCH_AGAIN}")
