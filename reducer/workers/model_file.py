"""A case's model as a file, for as long as something reads it."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from reducer.graph.case import Case
from reducer.graph.save import whole_model

INLINE_MODEL_BYTES = 1024 * 1024
"""Up to here a candidate holds its weights, as the written result will; then it refers to them."""

_numbers = itertools.count()


@contextlib.contextmanager
def model_file(case: Case) -> Iterator[Path]:
    """It is written into the store, where its references to weights resolve."""
    model = whole_model(case) if case.stored_bytes <= INLINE_MODEL_BYTES else case.model
    path = case.store.folder / f"model-{next(_numbers)}.onnx"
    try:
        path.write_bytes(model.SerializeToString())
        yield path
    finally:
        with contextlib.suppress(OSError):  # Windows keeps a file that is still open
            path.unlink()
