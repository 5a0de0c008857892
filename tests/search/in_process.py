"""The driver on the simulated backend, with no worker processes: that keeps these tests cheap."""

import contextlib
from dataclasses import dataclass

import onnx

from reducer.oracle.checker import Checker
from reducer.oracle.finding import Doctor, Trial
from reducer.oracle.sides import Setup
from reducer.search.driver import Driver
from reducer.search.passes.table import choose_passes
from reducer.search.state import State
from reducer.workers.process import Host
from reducer.workers.runner import Traits
from reducer.workers.scratch import Scratch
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
    def ledger(self):
        return self.driver.checker.setup.ledger


@contextlib.contextmanager
def observing(backend, **settings):
    with contextlib.closing(Scratch()) as scratch:
        checker = Checker(Setup(backend, healthy, Host(scratch), **settings))
        checker.recorder._candidates = lambda: iter([healthy])
        with contextlib.closing(checker.rig):
            yield checker


def diagnose(checker, case, only_outputs=()):
    return Doctor(checker, only_outputs, print).diagnose([Trial(case, "test")])


def search(model, backend, folder, feeds=None, only=(), skip=(), pinned=(), only_outputs=()):
    case = make_case(model, folder, feeds) if isinstance(model, onnx.ModelProto) else model
    with observing(backend) as checker:
        found, events = diagnose(checker, case, only_outputs), []
        assert found.signature, f"the planted fault does not show: {found.status}"
        state = State(found.case, found.signature, frozenset(pinned))
        driver = Driver(checker, state, choose_passes(Traits(), only, skip), events.append)
        driver.run()
        return Search(driver, events)
