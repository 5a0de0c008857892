import numpy as np
import pytest

from reducer.errors import InputError
from reducer.inputs.sets import Example
from reducer.oracle.find_failure import find_failure
from reducer.oracle.hazards import undefined_behaviour
from reducer.oracle.repeats import TWICE
from tests.graphs import evaluate, make_case, parse, record
from tests.search.in_process import checking, diagnose, healthy, search, simulated

NOISY = """g (float[8] x) => (float[8] y) {
    r = RandomNormalLike(x)\n a = Add(x, r)\n y = Sin(a) }"""


def reseeding(backend):
    """Each compile draws other numbers, as another runtime would."""

    def draws_anew(model, feeds):
        for node in model.graph.node:
            if node.op_type.startswith("Random"):
                node.attribute.add(name="seed", type=1, f=next(seeds))
        return backend(model, feeds)

    seeds = iter(range(100, 10_000))
    return draws_anew


def test_a_models_own_random_numbers_are_no_failure(tmp_path):
    with checking(reseeding(healthy)) as checker:
        found = diagnose(checker, make_case(parse(NOISY), tmp_path))
    assert found.status == "agrees"
    assert list(found.case.inputs) == ["x", "r"]


def test_random_numbers_do_not_hide_a_bug_and_are_frozen_the_same_each_time(tmp_path):
    results = [
        search(parse(NOISY), reseeding(simulated(when="Sin")), tmp_path, only=["delete"])
        for _ in "ab"
    ]
    assert results[0].names == ["Sin_y"]
    assert results[0].case.digest == results[1].case.digest


def test_a_random_operator_that_the_backend_lacks_is_still_found(tmp_path):
    found = search(parse(NOISY), simulated(when="RandomNormalLike", fault="unsupported"), tmp_path)
    assert found.names == ["RandomNormalLike_r"]


def test_later_inputs_are_tried_and_those_that_the_reference_refuses_passed_over(tmp_path):
    model = parse("g (int64[1] i) => (float[1] y) <float[3] w = {1, 2, 3}> { y = Gather(w, i) }")

    def wrong_at_two(given, feeds):
        return (simulated(when="Gather") if feeds["i"][0] == 2 else healthy)(given, feeds)

    trials = [
        Example(make_case(model, tmp_path, {"i": np.array([i])}), f"i={i}") for i in (9, 0, 2, 1)
    ]
    with checking(wrong_at_two) as checker:
        assert find_failure(checker, trials, print).example.origin == "i=2"


def test_generated_inputs_with_undefined_behaviour_are_no_finding(tmp_path):
    model = parse("g (float[1] x) => (int32[1] y) { y = Cast<to=6>(x) }")

    def saturates(given, feeds):
        return [np.clip(feeds["x"].astype("d"), -(2**31), 2**31 - 1).astype(np.int32)]

    cases = [make_case(model, tmp_path, {"x": np.array([x], "f")}) for x in (1e20, 3)]
    with checking(saturates) as checker:
        found = find_failure(checker, [Example(case, "", True) for case in cases], print)
    assert found.status == "agrees"


def test_a_model_that_only_the_backend_runs_has_nothing_to_be_compared_with(tmp_path):
    model = parse("g (int64[1] i) => (float[1] y) <float[1] w = {1}> { y = Gather(w, i) }")
    with checking(lambda given, feeds: [np.ones(1, "f")]) as checker:
        case = make_case(model, tmp_path, {"i": np.array([5])})
        with pytest.raises(InputError, match=r"Nothing to compare with.*--reference"):
            diagnose(checker, case)


@pytest.mark.parametrize(
    ("text", "feeds", "hazard"),
    [
        ("(float[1] x) => (uint8[1] y) { y = Cast<to=2>(x) }", {"x": np.float32([-2])}, "cast"),
        ("(float[1] x) => (uint8[1] y) { y = Cast<to=2>(x) }", {"x": np.float32([255.5])}, None),
        ("(float[1] x) => (int64[1] y) { y = Cast<to=7>(x) }", {"x": np.float32([np.nan])}, "cast"),
        ("(int32[1] x) => (int32[1] y) { y = Pow(x, x) }", {"x": np.int32([40])}, "power"),
        (
            "(float[2] x, int64[2] i) => (float[2] y) { y = ScatterElements(x, i, x) }",
            {"x": np.float32([1, 2]), "i": np.array([1, -1])},
            "two writes",
        ),
        (
            "(float[2] x, int64[2] i) => (float[2] y) { y = ScatterElements(x, i, x) }",
            {"x": np.float32([1, 2]), "i": np.array([0, -1])},
            None,
        ),
    ],
)
def test_undefined_behaviour(tmp_path, text, feeds, hazard):
    found = list(
        undefined_behaviour(
            record(make_case(parse(f"g {text}"), tmp_path, feeds)), evaluate
        ).values()
    )
    assert [hazard in each for each in found] == ([True] if hazard else [])


@pytest.mark.parametrize(
    ("strays", "kind"), [((1e-30, 3e-20), "flaky"), ((5.0, 5.000001), "mismatch")]
)
def test_tiny_stray_memory_is_a_change_and_the_last_bits_are_none(tmp_path, strays, kind):
    stray = iter(strays)
    model = parse("g (float[3] x) => (float[3] y) { y = Neg(x) }")
    case = make_case(model, tmp_path, {"x": np.float32([1, 2, 3])})
    with checking(lambda given, feeds: [np.float32([next(stray), 7, 8])]) as checker:
        assert checker.check(case, TWICE, filtered=False).failure.kind == kind
