"""The least that drives a pass: take what is smaller and still interesting, until nothing is."""

from dataclasses import dataclass, field

from reducer.graph import walk
from reducer.graph.case import Case
from tests.graphs import assert_valid, scene_of

LONGEST_SWEEP = 5000


@dataclass
class Outcome:
    case: Case
    checks: int = 0
    taken: list[str] = field(default_factory=list)


def shrink(case, passes, interesting=lambda case: True, make_scene=scene_of):
    """Also asserts, of every candidate, that it is valid and that its nodes' names are unique."""
    outcome, scene, refused = Outcome(case), make_scene(case), set()
    while True:
        before = len(outcome.taken)
        for propose in passes:
            cursor = ()
            for _ in range(LONGEST_SWEEP):
                if (proposal := propose(scene, cursor)) is None:
                    break
                cursor, candidate = proposal.if_refused, proposal.edit.build()
                if candidate is None or candidate.digest in refused:
                    continue
                assert_valid(candidate)
                assert len(candidate.node_names) == len(list(walk.all_nodes(candidate.model)))
                refused.add(candidate.digest)
                if candidate.smaller_than(outcome.case):
                    outcome.checks += 1
                    if interesting(candidate):
                        outcome.case, scene = candidate, make_scene(candidate)
                        outcome.taken.append(proposal.edit.summary)
                        cursor = proposal.if_taken
            else:
                raise AssertionError("the sweep does not end")
        if len(outcome.taken) == before:
            return outcome


def operators(case):
    return sorted(n.op_type for n in walk.all_nodes(case.model) if not walk.is_constant(n))


def given_values(case):
    """The inputs and top-level initializers, by name."""
    return case.feeds() | {t.name: case.store.get(t) for t in case.model.graph.initializer}


def given_shapes(case):
    return {name: value.shape for name, value in given_values(case).items()}
