"""One body, from `a` to `o`, inside each kind of wrapper."""

import onnx

from reducer.graph import walk

_IF = """If(yes) <then_branch = t () => (float[2] o) { a = Identity(%s)  BODY },
    else_branch = e () => (float[2] n) { m = Cos(%s)  n = Abs(m) }>"""
_LOOP = """Loop(trips, yes, x) <body = b (int64 i, bool c, float[2] %s) => (bool d, float[2] %s) {
    d = Identity(c)  %s }>"""
_NODES = {
    "If": _IF % ("x", "x"),
    "Loop": _LOOP % ("a", "o", "BODY"),
    "Scan": """Scan(x, items) <num_scan_inputs=1,
        body = b (float[2] s, float[2] item) => (float[2] o) { a = Add(s, item)  BODY }>""",
    "function": "local.F(x)",
    "If in Loop": _LOOP % ("s", "r", "r = " + _IF % ("s", "s")),
}
WRAPPERS = list(_NODES)


def steps(count, fault=None):
    """A chain of `count` nodes, with an Erf at the position `fault`."""
    names = ["a", *(f"t{at}" for at in range(count - 1)), "o"]
    ops = ["Erf" if at == fault else ("Neg", "Sin", "Tanh")[at % 3] for at in range(count)]
    return "  ".join(f"{names[at + 1]} = {op}({names[at]})" for at, op in enumerate(ops))


def wrapped(kind, body):
    text = f"""<ir_version: 9, opset_import: ["": 18, "local": 1]>
        g (float[2] x) => (float[2] y)
        <bool yes = {{1}}, int64 trips = {{3}}, float[3,2] items = {{1,2,3,4,5,6}}>
        {{ y = {_NODES[kind].replace("BODY", body)} }}"""
    if kind == "function":
        text += f'<domain: "local", opset_import: ["": 18]> F (a) => (o) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    for node in walk.all_nodes(model):
        node.name = f"{node.op_type}_{node.output[0]}"
    return model
