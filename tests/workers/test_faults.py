import pytest

from reducer.workers.faults import death_message, same_signature, signature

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
        ("running Conv node. Name:'fused conv 3' bad", "running Conv node. Name:'reorder' bad"),
        ("cannot lower /enc/Add_1", "cannot lower /enc/Add_1_token_4"),
        ("cannot lower /enc/Add_1", "cannot lower Multiply_4567"),
        ("cannot lower /enc/Add_1", "cannot lower add_and_clamp"),
        ("no memory for t_17_scaled", "no memory for InsertedCast_t_17"),
        ("Node (fused conv 3) has no input", "Node (gemm) has no input"),
        ("tensor x_quantized is not set", "tensor input_scale is not set"),
        ("in main_dispatch_3_matmul_4x8_f32: trap", "in main_dispatch_0_generic_f32: trap"),
        ("fused_nn_conv2d_add_relu returned 1", "fused_nn_conv2d returned 1"),
        ("cannot load k_9f3ab0c1d2e4.so", "cannot load k_abcdefabcdef.so"),
        ("cannot map tmpq8zk_w1x.bin", "cannot map tmpabcdwxyz.bin"),
        ("%cst does not dominate %arg0", "%12 does not dominate %expanded"),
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
        ("cannot lower /enc/Add_1_token_4", "cannot lower conv 3_token_4"),
        ("Assertion `input_rank > 0' failed", "Assertion `axis_size > 0' failed"),
        ("no kernel for tensor(float16)", "no kernel for tensor(int64)"),
        ("INVALID_ARGUMENT : bad node", "INVALID_GRAPH : bad node"),
        ("crashed in fold_constants", "crashed in plan_memory"),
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
