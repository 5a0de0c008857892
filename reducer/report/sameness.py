"""Which results show the same bug, for `--all` and triage. See docs/reference/results.md."""

import re
from collections.abc import Mapping
from typing import Any


def bug_identity(record: Mapping[str, Any]) -> tuple[object, ...]:
    """Equal for two results that show the same bug, as far as their records can tell.

    It holds no name or size, and no operator that an experiment showed to be a bystander.
    """
    cause, fault = record.get("cause") or {}, record.get("fault") or {}
    passes = sorted(set(cause.get("passes", ())) - set(cause.get("passes_for_original", ())))
    common = (record["status"], record.get("backend"), record["kind"], tuple(passes))
    if cause.get("stale_read"):  # which nodes share a buffer is an accident of the schedule
        return (*common, "stale read")
    nodes = [n for n in record.get("nodes", ()) if n["name"] not in cause.get("bystanders", ())]
    if cause.get("wrong_alone"):
        nodes = [node for node in nodes if node["name"] == cause["first_wrong_node"]]
    operators = tuple(sorted({node["op_type"] for node in nodes}))
    if fault.get("pattern") and record["symptom"] != "check":
        # A message may be as vague as "invalid model", so something else must agree too.
        subject = tuple(fault["operators"]) or (() if passes else operators)
        return (*common, fault["signal"], fault["pattern"], subject)
    # Stray memory is NaN or a number by chance, and so is what follows a faulty rewrite.
    wrong = {each["category"] for each in record.get("wrong_outputs", ())}
    if record["kind"] == "flaky" or len(nodes) > 1:
        wrong = {"values" if each == "nonfinite" else each for each in wrong}
    kernel = _kernel_variant(nodes[0]) if len(nodes) == 1 else ()
    symptom = (fault.get("signal"), fault.get("pattern"), tuple(sorted(wrong)))
    return (*common, *symptom, operators, kernel)


def _kernel_variant(node: Mapping[str, Any]) -> tuple[object, ...]:
    """What picks a path through one operator's code. In a minimal case all of it is needed."""
    types = [each or "" for each in node.get("input_types", ())]
    family = re.search("float|int|bool|string|$", "".join(types[:1]).replace("double", "float"))
    has_empty = any(re.search(r"\b0\b", each) for each in types)
    return tuple(sorted(node.get("attributes", ()))), family and family[0], has_empty
