"""Reads from ONNX Runtime's verbose log which passes change a model."""

import functools
import itertools
import re
from collections.abc import Callable

from ..ort import RELU

Log = Callable[[str | bytes, list[str]], str]
"""What is logged while a model is loaded with these passes off."""

# The log names only these containers, never the rewrite rules inside them. Some rules have moved
# from one to the other between releases, and so are in both.
RULES = {
    "Level1_RuleBasedTransformer": "FuseReluClip ReluQuantRewrite ClipQuantRewrite DivMulFusion "
    "Pad_Fusion NotWhereFusion "
    "GemmSumFusion GemmTransposeFusion ConvAddFusion ConvMulFusion ConvBNFusion "
    "MatMul_BatchNormalization_Fusion LabelEncoderFusion CastElimination CastChainElimination "
    "NoopElimination ExpandElimination UnsqueezeElimination PreShapeNodeElimination "
    "EliminateSlice EliminateDropout EliminateIdentity",
    "Level2_RuleBasedTransformer": "ClipQuantRewrite ReluQuantRewrite GemmTransposeFusion",
}
# Passes that only exist once they are asked for.
OPT_IN = {
    "optimization.enable_gelu_approximation": "1",
    "session.enable_dq_matmulnbits_fusion": "1",
}


def find_switches(model: str, log_of: Log) -> list[str]:
    """The passes and rules that change this model, and those that step in when they are off."""
    found: dict[str, None] = {}
    trials: list[list[str]] = [[]]
    log = functools.cache(lambda *off: log_of(model, list(off)))
    for off in trials:
        new = [name for name in _active_passes(log(*off), log_of, off) if name not in found]
        found.update(dict.fromkeys(new))
        trials += [[*off, name] for name in new] + ([list(found)] if new else [])
    # A few passes are part of loading a model, and run whatever is disabled.
    mandatory = _passes_in(log(*found))
    passes = [name for name in found if name not in mandatory]
    names = [name for each in passes for name in RULES.get(each, each).split()]
    # A clean-up often cures a failure only by denying a fusion its pattern.
    return sorted(dict.fromkeys(names), key=lambda name: bool(re.search("Elimin|^Constant", name)))


def known_switches(log: str) -> set[str]:
    """Given the log of any model at the highest level. Empty if the build logs no passes."""
    passes = set(_passes_in(log))
    return passes.union(*map(str.split, RULES.values()), RULES) if passes else passes


def _passes_in(log: str) -> list[str]:
    return re.findall(r"GraphTransformer (\S+) modified", log)


def _active_passes(log: str, log_of: Log, off: list[str]) -> list[str]:
    active = re.findall(r"GraphTransformer (\S+) modified: 1", log)
    steps = re.findall(r"(?:Applying graph transformer|GraphTransformer) (\S+) (.*)", log)
    if "Session successfully initialized" in log or not steps:
        return active
    last, outcome = steps[-1]
    if "status: OK" not in outcome:
        return [*active, last]  # It failed, or was announced and never reported.
    if "Applying graph transformer" in log:
        return active
    # Older releases announce nothing, so suspect the pass that was due next.
    order = _passes_in(log_of(RELU, off))
    return active + [name for before, name in itertools.pairwise(order) if before == last]
