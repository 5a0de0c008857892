"""Compares two models with ONNX Runtime in this process, which keeps these tests cheap."""

import contextlib

import onnxruntime

from reducer.align.differences import find_differences
from reducer.align.pair import Pair
from reducer.oracle.checker import Checker
from reducer.oracle.faithful import Faithful
from reducer.oracle.sides import Sides
from reducer.workers.backend import Backend
from reducer.workers.in_process import Function
from reducer.workers.process import Host
from reducer.workers.scratch import Scratch
from reducer.workers.workers import Workers
from tests.graphs import make_case


def unoptimized(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


@contextlib.contextmanager
def checking():
    with contextlib.closing(Scratch()) as scratch:
        side = Backend(Function(unoptimized), emulation=Faithful())
        yield Checker(Sides(side, side, recorder=side, closely=True), Workers(Host(scratch)))


def differences(before, after, folder, feeds=None):
    first = make_case(before, folder, feeds)
    pair = Pair(first, make_case(after, folder, first.feeds()))
    with checking() as checker:
        return find_differences(checker, pair)
