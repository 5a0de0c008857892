"""An export with a function for each module must not cost a compile for each function."""

import onnx

from reducer.search.passes.delete import delete
from reducer.search.passes.unwrapping import unwrap
from tests.graphs import make_case
from tests.search.greedy import operators, shrink

COUNT = 100
HEADER = '<domain: "l", opset_import: ["": 18, "l": 1]>'


def test_checks_do_not_follow_the_number_of_functions(tmp_path):
    calls = " ".join(f"[call{n}] t{n + 1} = l.F{n}(t{n})" for n in range(COUNT))
    text = f"""<ir_version: 9, opset_import: ["": 18, "l": 1]>
        g (float[2] x) => (float[2] y) {{ [top] y = l.Top(x) }}
        {HEADER} Top (t0) => (t{COUNT}) {{ {calls} }}"""
    for n in range(COUNT):
        text += f"{HEADER} F{n} (a) => (b) {{ [n{n}] b = {'Erf' if n == 77 else 'Neg'}(a) }}"
    case = make_case(onnx.parser.parse_model(text), tmp_path)
    outcome = shrink(case, [delete, unwrap], lambda case: "Erf" in operators(case))
    assert operators(outcome.case) == ["Erf"]
    assert outcome.checks < COUNT / 4
