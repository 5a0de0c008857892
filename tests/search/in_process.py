"""The driver on the simulated backend, with no worker processes: that keeps these tests cheap."""

import contextlib
from dataclasses import dataclass

import onnx

from reducer.inputs.sets import Example
from reducer.oracle.checker import Checker
from reducer.oracle.find_failure import find_failure
from reducer.oracle.sides import Sides
from reducer.search.driver import Driver
from reducer.search.passes.table import choose_passes
from reducer.search.state import State
from reducer.workers.backend import Backend
from reducer.workers.in_process import Function
from reducer.workers.process import Host
from reducer.workers.runner import Traits
from reducer.workers.scratch import Scratch
from reducer.workers.workers import Workers
from tests import simulated_backend
from tests.graphs import make_case


def simulated(**options):
    def backend(model, feeds):
        return simulated_backend.run(simulated_backend.compile_proto(model, options), feeds)

    return backend


healthy = simulated()


@dataclass
class Search:
    driver: Driver
    events: list

    @property
    def case(self):
        return self.driver.state.case

    @property
    def names(self):
        return sorted(
            node.name for node in self.case.model.graph.node if node.op_type != "Constant"
        )

    @property
    def budget(self):
        return self.driver.checker.budget


@contextlib.contextmanager
def checking(backend, **settings):
    with contextlib.closing(Scratch()) as scratch:
        reference = Backend(Function(healthy))
        sides = Sides(Backend(Function(backend)), reference, recorder=reference, **settings)
        yield Checker(sides, Workers(Host(scratch)))


def diagnose(checker, case, only_outputs=()):
    return find_failure(checker, [Example(case, "test", only_outputs=tuple(only_outputs))], print)


def search(model, backend, folder, feeds=None, only=(), skip=(), pinned=(), only_outputs=()):
    case = make_case(model, folder, feeds) if isinstance(model, onnx.ModelProto) else model
    with checking(backend) as checker:
        found, events = diagnose(checker, case, only_outputs), []
        assert found.signature, f"the planted fault does not show: {found.status}"
        state = State(found.case, found.signature, frozenset(pinned))
        driver = Driver(found.checker, state, choose_passes(Traits(), only, skip), events.append)
        driver.run()
        return Search(driver, events)
