"""Transforms that are Python functions, judged with no worker process."""

import contextlib

from reducer.explain.blame import find_blame
from reducer.workers.assembly import backend_of
from tests.graphs import chain, make_case
from tests.search.in_process import checking, diagnose, healthy
from tests.transforms import simulated

PLANTED = {2: "Sin", 3: "Tanh"}


def tool(fault):
    def transform(model):
        return simulated.transform(model, {"fault": fault})

    transform.__name__ = fault
    return transform


@contextlib.contextmanager
def examined(folder, transforms, model=None, feeds=None, backend=healthy):
    """The finding, and who is to blame for it."""
    case = make_case(model or chain(6, PLANTED), folder, feeds)
    with checking(backend, repeat=1) as plain:
        found = diagnose(plain.with_backend(backend_of(backend, transforms)), case)
        yield found, found.signature and find_blame(found.checker, found.case, found.signature)
