"""A case's model as a file, for as long as something reads it."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from weakref import WeakValueDictionary

from reducer.graph.case import Case
from reducer.graph.save import whole_model

INLINE_MODEL_BYTES = 1024 * 1024
"""Up to here a candidate holds its weights, as the written result will; then it refers to them."""

_numbers = itertools.count()


class _File:
    """Readers at the same time share one, and it goes with the last."""

    def __init__(self, case: Case) -> None:
        model = whole_model(case) if case.stored_bytes <= INLINE_MODEL_BYTES else case.model
        self.path = case.store.folder / f"model-{next(_numbers)}.onnx"
        with open(self.path, "wb", buffering=1 << 12) as file:
            file.write(model.SerializeToString())

    def __del__(self) -> None:
        with contextlib.suppress(OSError, AttributeError):
            os.unlink(self.path)


_in_use: WeakValueDictionary[Case, _File] = WeakValueDictionary()


@contextlib.contextmanager
def model_file(case: Case) -> Iterator[Path]:
    """It is written into the store, where its references to weights resolve."""
    file = _in_use.get(case) or _in_use.setdefault(case, _File(case))
    yield file.path
