"""Which results show the same bug, for `--all` and triage. See docs/reference/results.md."""

import re

from reducer.report.result import Cause, Node, Record, Reduced


def bug_identity(record: Record) -> tuple[object, ...]:
    """Equal for two results that show the same bug, as far as their records can tell.

    It holds no name or size, and no operator that an experiment showed to be a bystander.
    """
    if not isinstance(record, Reduced):
        return (record.status,)
    cause, fault = record.cause or Cause(), record.fault
    passes = sorted(set(cause.passes) - set(cause.passes_for_original))
    common: tuple[object, ...] = (record.status, record.backend, record.kind, tuple(passes))
    common += (cause.blame.transform, cause.blame.outcome) if cause.blame else ()
    if cause.stale_read:  # which nodes share a buffer is an accident of the schedule
        return (*common, "stale read")
    nodes = [n for n in record.nodes if n.name not in cause.bystanders]
    if cause.wrong_alone:
        nodes = [node for node in nodes if node.name == cause.first_wrong_node]
    operators = tuple(sorted({node.op_type for node in nodes}))
    if fault and fault.pattern and record.symptom != "check":
        # A message may be as vague as "invalid model", so something else must agree too.
        subject = tuple(fault.operators) or (() if passes else operators)
        return (*common, fault.signal, fault.pattern, subject)
    # Stray memory is NaN or a number by chance, and so is what follows a faulty rewrite.
    wrong = {each.category for each in record.wrong_outputs}
    if record.kind == "flaky" or len(nodes) > 1:
        wrong = {"values" if each == "nonfinite" else each for each in wrong}
    kernel = _kernel_variant(nodes[0]) if len(nodes) == 1 else ()
    symptom = (fault and fault.signal, fault and fault.pattern, tuple(sorted(wrong)))
    return (*common, *symptom, operators, kernel)


def _kernel_variant(node: Node) -> tuple[object, ...]:
    """What picks a path through one operator's code. In a minimal case all of it is needed."""
    types = [each or "" for each in node.input_types]
    family = re.search("float|int|bool|string|$", "".join(types[:1]).replace("double", "float"))
    has_empty = any(re.search(r"\b0\b", each) for each in types)
    return tuple(sorted(node.attributes)), family and family[0], has_empty
