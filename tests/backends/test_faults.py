import pytest

from reducer.backends.faults import death_message, same_signature, signature

OPERATORS = {"/enc/Add_1": "Add", "conv 3": "Conv", "lstm": "LSTM", "gru": "GRU"}
TENSORS = {"input", "t_17", "/enc/out:0"}


def same(first, second):
    return same_signature(*(signature(each, OPERATORS, TENSORS) for each in (first, second)))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Node input 't_17' is not a graph input", "Node input 'input' is not a graph input"),
        ("bad shape {2,3,4} at 0x7ffe12", "bad shape {} at 0x55aa"),
        ("/a/b/pass.cc:17 sizes [1,2] and [3]", "/c/d/pass.cc:98 sizes [7] and [3,4,5]"),
        ("cannot lower /enc/Add_1\nfirst dump", "cannot lower /enc/Add_1\nanother dump"),
        ("no kernel for LSTM, GRU", "no kernel for GRU"),
        ("'/enc/out:0' is 1.5e-3 off", "'t_17' is -12 off"),
    ],
)
def test_the_same_failure_on_another_model(first, second):
    assert same(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("no kernel for LSTM", "no kernel for GRU"),
        ("cannot lower /enc/Add_1", "cannot lower conv 3"),
        ("rank mismatch", "type mismatch"),
        ("failed to legalize 'onnx.LSTM'", "failed to legalize 'onnx.Conv'"),
    ],
)
def test_different_failures(first, second):
    assert not same(first, second)


def test_a_dying_process_is_quoted_from_its_reason_on():
    log = "12:00 compiling\nthread 'main' panicked at src/pad.rs:9:\nnegative pad\nnote: more"
    assert death_message(-6, log).splitlines()[0].endswith("src/pad.rs:9: negative pad")
    assert death_message(-11, "12:00 compiling") == ""
    assert death_message(3, "bye") == "the process ended with exit code 3\nbye"


def test_a_fused_operator_is_blamed_whether_or_not_the_model_has_one():
    message, pattern = "Gemm: bad bias", {"m": "MatMul", "a": "Add"}
    with_bystander = signature(message, {**pattern, "g": "Gemm"}, ())
    assert same_signature(with_bystander, signature(message, pattern, ()))
    assert not same_signature(with_bystander, signature("Conv: bad bias", pattern, ()))
