"""The edits that a user can ask for by name. They pass the same gate as any pass's."""

import fnmatch
from collections.abc import Collection, Iterable
from dataclasses import replace

from reducer.errors import InputError
from reducer.graph.case import Case
from reducer.search.chunks import listed
from reducer.search.passes.delete import deletion
from reducer.search.proposal import Edit, Scene
from reducer.workers.spec import suggestion

MOST_SUGGESTED_FROM = 5000


def drop_nodes(scene: Scene, nodes: Collection[str]) -> Edit:
    """Delete nodes, feeding their readers the recorded values."""
    flow = scene.recording.flow
    chosen = [name for name in flow.operations if name in nodes]
    if not chosen:
        name = min(nodes)
        if name in flow.nodes:
            raise InputError(f"{name} is a Constant, which goes when its last reader does.")
        raise InputError(f"{name} is inside a body. Drop the node that holds it, or `pass bodies`.")
    return _removal(scene, chosen, f"drop {listed(chosen)}")


def cut_tensors(scene: Scene, tensors: Collection[str]) -> Edit:
    """Feed the tensors their recorded values as inputs, and drop all that only computed them."""
    flow, outputs = scene.recording.flow, scene.case.output_names
    fed = [name for name in flow.producer if name in tensors and name in flow.consumers]
    if not fed:
        name = min(tensors)
        why = "no node reads it" if name in flow.producer else "no node computes it"
        raise InputError(f"There is nothing to cut at {name}: {why}.")
    behind, is_fed = flow.cone(fed), set(fed).__contains__
    read_elsewhere = (name for node in flow.nodes.keys() - behind for name in flow.reads[node])
    wanted = [name for name in (*outputs, *read_elsewhere) if not is_fed(name)]
    needed = flow.cone(wanted, stop_at=is_fed)
    for name in fed:
        if (node := flow.producer[name]) in needed:
            raise InputError(f"Another output of {node} is still needed. Cut that too, or `drop`.")
    going = [name for name in flow.operations if name in behind and name not in needed]
    if not going:
        raise InputError(f"There is nothing to cut at {fed[0]}: it is a constant.")
    return _removal(scene, going, f"cut at {listed(fed)}")


def matching_nodes(case: Case, patterns: Iterable[str]) -> set[str]:
    """A name stands for itself; anything else is a glob."""
    names, found = sorted(case.node_names), set()
    for pattern in patterns:
        exact = pattern in case.node_names
        matches = [pattern] if exact else [n for n in names if fnmatch.fnmatchcase(n, pattern)]
        if not matches:
            raise InputError(
                f"No node is named {pattern!r}.{suggestion(pattern, names[:MOST_SUGGESTED_FROM])}"
            )
        found.update(matches)
    return found


def matching_tensors(scene: Scene, patterns: Iterable[str]) -> list[str]:
    """A name stands for itself, a node for its outputs, and anything else is a glob."""
    names, writes = tensor_names(scene), scene.recording.flow.writes
    found: list[str] = []
    for pattern in patterns:
        matches = [name for name in names if name == pattern] or writes.get(pattern)
        matches = matches or [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        nodes = (node for node in writes if fnmatch.fnmatchcase(node, pattern))
        matches = matches or [name for node in nodes for name in writes[node]]
        if not matches:
            hint = suggestion(pattern, names[:MOST_SUGGESTED_FROM])
            raise InputError(f"No tensor is named {pattern!r}.{hint}")
        found += matches
    return list(dict.fromkeys(found))


def tensor_names(scene: Scene) -> list[str]:
    recording = scene.recording
    return [*recording.case.inputs, *recording.flow.producer, *recording.initializers]


def _removal(scene: Scene, nodes: list[str], summary: str) -> Edit:
    if pinned := sorted(scene.pinned.intersection(nodes)):
        raise InputError(f"Refused: {pinned[0]} is pinned by `keep`.")
    return replace(deletion(scene, nodes), summary=summary)
