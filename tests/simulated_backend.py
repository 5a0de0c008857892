"""A SIMULATED faulty backend: unoptimized ONNX Runtime with a fault planted by options.

when=A+B     the fault needs all of these in the model, at any depth: each a node's name, an
             operator, or `A>B` for an A that feeds a B directly
fault=KIND   wrong (default): the last node of `when` gives x + 1; faint: x * 1.0001; nan; error;
             unsupported; crash; hang; flood (prints 50 MB, not UTF-8, then is wrong); hog (memory)
sticky=KIND  after an error the process is broken: every compile raises it again (error), or aborts
at=X         the node or operator that goes wrong instead
shy=1        the fault vanishes when a tensor inside an `A>B` of `when` is a graph output
rate=P       it shows in this share of runs, at random; or, evenly spaced, in this share of
             `per=compile` or `per=process`. It needs `log=`
seed=N       seeds the draws, together with the number of processes started so far
log=FILE     each compile appends the model's hash to this file
delay=S      each compile sleeps this long

A second, independent fault takes the same options with a 2: `when2=`, `fault2=`... Each fault is
a switch, `first` or `second`, where `switches=1`.
"""

import hashlib
import os
import random
import sys
import time

import onnx
import onnxruntime
from onnx import helper

_draws = {}
_errors = []


def version(options):
    return "simulated"


def switches(model, options):
    return ["harmless", "first", "second"] if options.get("switches") else []


def switch_off(options, names):
    return {**options, "off": ",".join(names)}


def compile(model, options):
    if _errors and options.get("sticky") == "crash":
        os.abort()
    if _errors and "sticky" in options:
        raise _errors[0]
    try:
        return compile_proto(onnx.load(model), options)
    except RuntimeError as error:
        _errors[:] = [error]
        raise


def compile_proto(proto, options):
    if "log" in options:
        with open(options["log"], "a") as log:
            print(hashlib.sha256(proto.SerializeToString()).hexdigest(), file=log)
    time.sleep(float(options.get("delay", 0)))
    healthy, planted = _session(proto), False
    for suffix, switch in (("", "first"), ("2", "second")):
        if f"when{suffix}" in options and switch not in options.get("off", ""):
            settings = {key: options.get(key + suffix) for key in ("when", "fault", "at", "shy")}
            planted |= _shows(options, "compile") and _plant(proto, **settings)
    return healthy, _session(proto) if planted else healthy, options, planted


def run(compiled, feeds):
    healthy, faulty, options, planted = compiled
    shows = _shows(options, "run")
    if planted and shows and options.get("fault") == "hang":
        time.sleep(3600)
    return (faulty if shows else healthy).run(None, feeds)


def matches(proto, when):
    return all(_find(proto, term, shy=False) for term in when.split("+"))


def _session(proto):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), settings)


def _shows(options, moment):
    if "rate" not in options:
        return True
    rate, per = float(options["rate"]), options.get("per", "run")
    if not _draws:
        _draws["process"] = _count(options, "processes")
        _draws["rng"] = random.Random(f"{options.get('seed')} {_draws['process']}")
    if per == "run":
        return moment != "run" or _draws["rng"].random() < rate
    if moment == "run":
        return True
    number = _draws["process"] if per == "process" else _count(options, "compiles")
    return int(number * rate) > int((number - 1) * rate)


def _count(options, what):
    """In a file beside the log, so that all processes share it."""
    with open(f"{options['log']}.{what}", "ab", buffering=0) as counter:
        counter.write(b".")
        return counter.tell()


def _scopes(nodes):
    yield nodes
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _scopes(attribute.g.node)


def _find(proto, term, shy):
    """(the list that holds it, the node) for the first match of a term."""
    source, _, target = term.rpartition(">")
    outputs = {info.name for info in proto.graph.output}
    for root in (proto.graph.node, *(function.node for function in proto.functions)):
        for nodes in _scopes(root):
            fed = {
                name
                for node in nodes
                if source in (node.name, node.op_type)
                for name in node.output
                if not (shy and name in outputs)
            }
            for node in nodes:
                if target in (node.name, node.op_type) and (not source or fed & set(node.input)):
                    return nodes, node
    return None


def _plant(proto, when, fault, at, shy):
    found = [_find(proto, term, shy) for term in [*when.split("+"), *([at] if at else [])]]
    if not all(found):
        return False
    nodes, node = found[-1]
    if fault == "error":
        raise RuntimeError(f"cannot lower node '{node.name}' of {len(nodes)} at {id(node):#x}")
    if fault == "unsupported":
        raise NotImplementedError(f"no kernel for {node.op_type}")
    if fault == "crash":
        print(f"lower.cpp:{len(nodes)}: Assertion `rank > 0' failed.", file=sys.stderr, flush=True)
        os.abort()
    if fault == "flood":
        for _ in range(50):
            os.write(1, b"\xff\xfe" * 500_000)
    if fault == "hog":
        hoard = b"x" * (600 << 20)
        time.sleep(60)
        del hoard
    operator, amount = {"faint": ("Mul", 1.0001), "nan": ("Add", float("nan"))}.get(
        fault, ("Add", 1.0)
    )
    result, position = node.output[0], list(nodes).index(node)
    right, constant = f"{result} right {len(nodes)}", f"{result} error {len(nodes)}"
    node.output[0] = right
    value = helper.make_tensor("", onnx.TensorProto.FLOAT, [], [amount])
    added = [helper.make_node("Constant", [], [constant], value=value)]
    added.append(helper.make_node(operator, [right, constant], [result]))
    for offset, extra in enumerate(added, 1):
        nodes.insert(position + offset, extra)
    return True
