"""Glow, through its stock Repro tool (tests/unittests/Repro.cpp)."""

import collections
import contextlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

Options = dict[str, str]
Tensors = dict[str, Any]

INSTALL = "build Glow (github.com/pytorch/glow) and set GLOW_REPRO to its tests/Repro program"
OPTIONS = {
    "bin": "path of Glow's Repro tool (default $GLOW_REPRO, else Repro on PATH)",
    "backend": "Glow's backend (default Interpreter)",
    "flags": "extra flags for Repro, each written as -flag=value",
}
CONSTANT_SHAPES = True
ORDER_SENSITIVE = True
COMPILES_IN_RUN = True

# Without these, Repro wants a zip archive and partial tensors, and silently computes in float16.
FLAGS = ["-zip_mode=false", "-glow_enable_partial_tensor=false", "-glow_global_fp16=false"]
TYPES = {"float": 1, "index32": 6, "index64": 7, "bool": 9, "float16": 10, "bfloat16": 16}
NO_MATCH = np.zeros((1, 1, 1, 1, 1, 0), np.float32)  # A reference that fits an output of any type.
PAIRS = 16  # This many inferences cost about as much as compiling again.
MEMORY = 2**30  # Repro keeps a copy of every output for each -inputs/-outputs pair.
LIMIT = re.compile(r"(?i)support|implemented|constant\b|must be|has no \w+ attribute")
# The importer wants constants from this operand on.
SHAPES = dict.fromkeys(["Reshape", "Expand", "Slice", "Tile", "Pad", "Resize", "TopK"], 1)
SHAPES |= {"Upsample": 1, "ConstantOfShape": 0, "Range": 0}
VIEWS = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Dropout")


class Prepared(NamedTuple):
    model: onnx.ModelProto
    inputs: dict[str, str]  # {the user's name: Repro's}
    outputs: list[str]


def version(options: Options) -> str:
    program = _program(options)
    usage = _execute([program, "-help"], timeout=30)[0].stdout
    if "The Glow compiler" not in usage or "-zip_mode" not in usage:
        raise ValueError(f"{program} is not the Glow compiler's Repro tool: {INSTALL}")
    probe = '<ir_version: 7, opset_import: ["": 11]> g (float[1] x) => (float[1] y) {y = Relu(x)}'
    try:
        run((onnx.parser.parse_model(probe), options), {"x": np.ones(1, np.float32)})
    except (RuntimeError, subprocess.CalledProcessError) as error:
        reason = str(getattr(error, "stderr", error)).partition("\n")[0]
        raise ValueError(f"Repro cannot run a Relu; check backend= and flags=: {reason}") from error
    llvm = re.search(r"LLVM version (\S+)", _execute([program, "-version"])[0].stdout)
    return "Repro reports no commit" + (f" (LLVM {llvm[1]})" if llvm else "")


def compile(model: str, options: Options) -> tuple[onnx.ModelProto, Options]:
    return onnx.load(model), options


def run(compiled: tuple[onnx.ModelProto, Options], feeds: Tensors) -> list[Any]:
    """Repro dumps the outputs named in a reference file, up to the first that differs from it.

    So a few outputs get a file each, at one inference a file. Many share files: zeros of the
    types that Glow's IR declares differ, within an infinite threshold, only from NaN.
    """
    prepared, options = _prepare(compiled[0], feeds), compiled[1]
    files, zeros, pairs = _files(prepared, feeds), {}, PAIRS
    if len(prepared.outputs) > PAIRS:
        ir = _dump(prepared, options, "-dump-ir")
        for name, kind, dims in re.findall(r"%(\w+) = WeightVar (\w+)<([\d x]*)> mutable", ir):
            if kind in TYPES:
                shape = [int(size) for size in re.findall(r"\d+", dims)]
                zeros[name] = np.zeros(shape, helper.tensor_dtype_to_np_dtype(TYPES[kind]))
        pairs = 1
    results: Tensors = {}
    while missing := [name for name in prepared.outputs if name not in results]:
        argv = [_program(options), *_flags(options, "-threshold=inf")]
        for i in range(min(pairs, len(missing))):
            files[f"ref_{i}.pb"] = _pack({n: zeros.get(n, NO_MATCH) for n in missing[i::pairs]})
            argv += ["-inputs=in.pb", f"-outputs=ref_{i}.pb"]
        # The exit code counts the pairs that differ, so a good run does not return 0.
        done, dumped = _execute(argv, files)
        if done.returncode < 0 or "Inference failed!" in done.stdout or not dumped:
            raise _failure(done, prepared.model)
        results |= dumped
        pairs = max(1, min(pairs * PAIRS, MEMORY // (1 + sum(z.nbytes for z in zeros.values()))))
    return [results[name] for name in prepared.outputs]


def caveats(model: str, options: Options) -> list[str]:
    proto = onnx.load(model, load_external_data=False)
    opset = max((o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")), default=0)
    notes = set()
    for node in proto.graph.node:
        op = node.op_type
        if any(node.input[1:]) and re.fullmatch("Split|Squeeze|Unsqueeze|Reduce.*", op):
            notes.add(f"Glow ignores the second input of {op} (opset {opset})")
        elif op in ("Softmax", "LogSoftmax") and opset > 13:
            notes.add(f"Glow reads {op} of opset {opset} as that of opset 11")
    return [f"{note}: convert the model to opset 11 to rule that out." for note in sorted(notes)]


def switches(model: str, options: Options) -> list[str]:
    # No flag turns off a single pass, and -stop-ir-passes-after-num counts from garbage.
    return [] if "-optimize-ir=false" in options.get("flags", "") else ["-optimize-ir=false"]


def switch_off(options: Options, names: list[str]) -> Options:
    return {**options, "flags": shlex.join([*shlex.split(options.get("flags", "")), *names])}


def workaround(options: Options, names: list[str]) -> str:
    return shlex.join(names)


def inspect(model: str, options: Options) -> dict[str, str]:
    prepared, texts = _prepare(onnx.load(model)), {}
    for name, off in ("glow-ir-unoptimized.txt", ["-optimize-ir=false"]), ("glow-ir.txt", []):
        with contextlib.suppress(RuntimeError, subprocess.CalledProcessError):
            texts[name] = _dump(prepared, switch_off(options, off), "-dump-ir")
    return texts


def find_overwrite(
    model: str, options: Options, reader: str, wanted: str, found: str
) -> dict[str, str] | None:
    original = onnx.load(model)
    prepared = _prepare(original)
    # Preparing renames and adds nodes, but keeps the names of their outputs.
    makers = {name: node for node in prepared.model.graph.node for name in node.output}

    def source(tensor: str) -> str:
        while tensor in makers and makers[tensor].op_type in VIEWS:
            tensor = makers[tensor].input[0]
        return str(makers[tensor].name) if tensor in makers else tensor

    outputs = [n.output[0] for n in original.graph.node if reader in _aliases(n)]
    if not outputs or outputs[0] not in makers:
        return None
    dumps = _dump(prepared, options, "-dump-ir-before-all-passes", "-dump-ir-after-all-passes")
    nodes = [node.name for node in makers.values()]
    return _first_overwrite(dumps, nodes, makers[outputs[0]].name, source(wanted), source(found))


def command_line(model: str, feeds: Tensors, expected: Any, options: Options) -> dict[str, Any]:
    """Repro prints "Verification failed" where an output is more than 1e-5 from the expected."""
    prepared = _prepare(original := onnx.load(model), feeds)
    files = _files(prepared, feeds)
    if isinstance(expected, dict):
        expected = [expected[value.name] for value in original.graph.output]
    files["expected.pb"] = _pack(dict(zip(prepared.outputs, expected or [], strict=False)))
    argv = ["Repro", *_flags(options), "-logtostderr", "-inputs=in.pb", "-outputs=expected.pb"]
    return {"commands": [argv], "files": files}


def _program(options: Options) -> str:
    name = options.get("bin") or os.environ.get("GLOW_REPRO") or "Repro"
    if not (path := shutil.which(os.path.expanduser(name))):
        raise FileNotFoundError(f"cannot find the program {name}: {INSTALL}")
    return os.path.abspath(path)


def _aliases(node: onnx.NodeProto) -> list[str]:
    """What a node goes by. Glow calls one without a name by the first of these."""
    return [node.name] if node.name else [f"{node.op_type}_{node.output[0]}", node.output[0]]


def _flags(options: Options, *more: str) -> list[str]:
    """A flag may appear only once, so the last of each name wins."""
    backend = options.get("backend", "Interpreter")
    own = shlex.split(options.get("flags", ""))
    flags = ["-model=glow.onnx", f"-backend={backend}", *FLAGS, *own, *more]
    return list({flag.lstrip("-").partition("=")[0]: flag for flag in flags}.values())


def _prepare(original: onnx.ModelProto, feeds: Tensors | None = None) -> Prepared:
    """A copy with concrete shapes, whose interface passes through Identity nodes of safe names.

    Glow confuses a.b with a/b, and loses an output that is also an input or a constant.
    Its importer makes nothing of an Identity, so the compiled graph is the same.
    """
    model = onnx.ModelProto()
    model.CopyFrom(original)
    model.ClearField("producer_name")  # Glow's own name would select another dialect.
    graph, taken = model.graph, set[str]()

    def unique(name: str) -> str:
        name = re.sub(r"^(?=\d)", "A", re.sub(r"[^A-Za-z0-9]+", "_", name))[:80]
        while name in taken:
            name += str(len(taken))
        taken.add(name)
        return name

    constants = {tensor.name for tensor in graph.initializer}
    names = [*constants, *(v.name for v in graph.input), *(t for n in graph.node for t in n.output)]
    taken.update(re.sub(r"[^A-Za-z0-9_]", "_", name) for name in names)
    for node in graph.node:
        node.name = unique(_aliases(node)[0])
    inputs, outputs = {}, []
    for value in (value for value in graph.input if value.name not in constants):
        _make_concrete(value, feeds)
        inputs[value.name] = safe = unique(f"in_{value.name}")
        graph.node.insert(0, helper.make_node("Identity", [safe], [value.name]))
        value.name, value.doc_string = safe, ""
    for value in graph.output:
        outputs.append(unique(f"out_{value.name}"))
        graph.node.append(helper.make_node("Identity", [value.name], outputs[-1:]))
        value.name, value.doc_string = outputs[-1], ""
    while _fold_shapes(model):
        pass
    return Prepared(model, inputs, outputs)


def _make_concrete(value: onnx.ValueInfoProto, feeds: Tensors | None) -> None:
    """Take the shape from the feed, after checking it: Repro pads a short feed with zeros."""
    declared = value.type.tensor_type
    if declared.elem_type not in TYPES.values():
        kind = onnx.TensorProto.DataType.Name(declared.elem_type).lower()
        raise NotImplementedError(f"Glow takes no input of type {kind}")
    dims = [d.dim_value if d.HasField("dim_value") else -1 for d in declared.shape.dim]
    shape = [size if size >= 0 else 1 for size in dims]
    if feeds is not None:
        feed = np.asarray(feeds[value.name])
        shape, dtype = list(feed.shape), helper.tensor_dtype_to_np_dtype(declared.elem_type)
        fits = len(dims) == feed.ndim and all(d < 0 or d == shape[i] for i, d in enumerate(dims))
        if feed.dtype != dtype or (declared.HasField("shape") and not fits):
            raise ValueError(f"input {value.name!r} is {dtype}{dims}, not {feed.dtype}{shape}")
    if len(shape) > 6:
        raise NotImplementedError("Glow takes no tensor of rank above 6")
    value.type.CopyFrom(helper.make_tensor_type_proto(declared.elem_type, shape))


def _fold_shapes(model: onnx.ModelProto) -> bool:
    """Repro turns off the importer's folding of shape arithmetic. Do one round of it here."""
    graph = model.graph
    makers = {name: node for node in graph.node for name in node.output}
    operands = [t for n in graph.node if n.op_type in SHAPES for t in n.input[SHAPES[n.op_type] :]]
    operands = [t for t in operands if t in makers and makers[t].op_type != "Constant"]
    if not operands:
        return False
    from onnx.reference import ReferenceEvaluator

    del graph.value_info[:]
    types = {v.name: v.type for v in onnx.shape_inference.infer_shapes(model).graph.value_info}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    opsets = {opset.domain: opset.version for opset in model.opset_import}

    def evaluate(name: str) -> Any:
        if name in constants:
            return numpy_helper.to_array(constants[name])
        node = makers[name]
        if node.op_type == "Shape" and node.input[0] not in constants:
            shape = types[node.input[0]].tensor_type.shape
            dims = [d.dim_value or -1 for d in shape.dim] or [-1]  # Unknown sizes raise.
            values: Tensors = {node.input[0]: np.broadcast_to(0, dims)}
        else:
            values = {operand: evaluate(operand) for operand in node.input if operand}
        alone = onnx.GraphProto(node=[node])  # A bare node would be read at the newest opset.
        return next(iter(ReferenceEvaluator(alone, opsets=opsets).run([name], values)))

    folded = {}
    for name in operands:
        with contextlib.suppress(KeyError, ValueError, TypeError, RuntimeError):
            folded[name] = numpy_helper.from_array(np.asarray(evaluate(name)), name)
    folded = {name: tensor for name, tensor in folded.items() if len(makers[name].output) == 1}
    graph.initializer.extend(folded.values())
    inner = [n for node in graph.node for attribute in node.attribute for n in attribute.g.node]
    uses = collections.Counter(t for node in [*graph.node, *inner] for t in node.input)
    for node in reversed(list(graph.node)):
        if all(t in folded or uses.get(t) == 0 for t in node.output):
            uses.subtract(node.input)
            graph.node.remove(node)
    return bool(folded)


def _pack(tensors: Tensors) -> bytes:
    protos = [numpy_helper.from_array(np.asarray(array), name) for name, array in tensors.items()]
    return bytes(onnx.GraphProto(initializer=protos).SerializeToString())


def _files(prepared: Prepared, feeds: Tensors) -> dict[str, bytes]:
    inputs = _pack({safe: feeds[name] for name, safe in prepared.inputs.items()})
    return {"glow.onnx": prepared.model.SerializeToString(), "in.pb": inputs}


def _execute(
    argv: list[str], files: dict[str, bytes] | None = None, timeout: float | None = None
) -> tuple[subprocess.CompletedProcess[str], Tensors]:
    """Run a program in a folder of its own, and collect the tensors that it dumps there."""
    with tempfile.TemporaryDirectory() as home:
        for name, content in (files or {}).items():
            Path(home, name).write_bytes(content)
        env = {k: v for k, v in os.environ.items() if not k.startswith("XDG_")}
        env |= {"HOME": home, "TMPDIR": home, "GLOG_logtostderr": "1", "GLOG_minloglevel": "1"}
        env |= {"LLVM_DISABLE_SYMBOLIZATION": "1"}
        settings: Tensors = {"cwd": home, "env": env, "timeout": timeout, "errors": "replace"}
        done = subprocess.run(argv, input="", capture_output=True, text=True, **settings)
        dumps = [path.read_bytes() for path in Path(home).glob("output_dump_*.onnx")]
    tensors = [t for dump in dumps for t in onnx.GraphProto.FromString(dump).initializer]
    return done, {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}


def _dump(prepared: Prepared, options: Options, *flags: str) -> str:
    """Compile without running, and return the IR that these flags print."""
    files = {"glow.onnx": prepared.model.SerializeToString()}
    done = _execute([_program(options), *_flags(options, *flags)], files)[0]
    if not (ir := re.search(r"^(ir \w+ pass |function ).*^}\n", done.stdout, re.M | re.S)):
        raise _failure(done, prepared.model)
    return ir[0]


def _failure(done: subprocess.CompletedProcess[str], model: onnx.ModelProto) -> Exception:
    """Refusals and crashes both end in SIGABRT, so only the text tells them apart."""
    log = re.split(r"^(?:\*\*\* |Stack dump|PLEASE submit)", done.stderr, flags=re.M)[0]
    log = re.sub(r"^[IWEF]\d+ [\d:.]+ +\d+ ", "", log, flags=re.M)
    log = re.sub(r"(?<!\S)[^\s:]*/(?=[\w.-]+:\d+)|-{20,}\n", "", log).strip()
    if refusal := re.search(r"(?:Error code: (\w+)\n)?Error message: *(.*)", log):
        ops = {node.name: node.op_type for node in model.graph.node}
        reason = re.sub(r"\[Operator-'(.*?)'.*?\] ?", lambda m: ops.get(m[1], m[1]), refusal[2])
        reason = re.sub(r"^(\w+: )\1", r"\1", reason)
        if kind := re.search(r"Unsupported node found .*: (\w+)", log):
            reason = f"Unsupported node after optimizing: {kind[1]}"
        elif empty := re.search(r"Found 0 volume .* node (\w+)", log):
            reason = f"{empty[1]}: empty tensors are unsupported"
        elif check := re.search(r"^In '(\w+)' From .*\n(.*)", log, re.M):
            reason = f"{ops.get(check[1], 'a node')} fails verification: {check[2]}"
        error = NotImplementedError if LIMIT.search(f"{refusal[1]} {reason}") else RuntimeError
        return error(f"{reason.strip(' .')}\n{log}")
    if done.returncode >= 0:
        reason = "Inference failed" if "Inference failed!" in done.stdout else "Repro gave up"
        first = re.sub(r"^\S*Repro: ", "", log).partition("\n")[0]
        return RuntimeError(f"{reason}: {first}\n{log}")
    if assertion := re.search(r"([\w:~]+)\(.*: (Assertion `.*' failed)", log):
        reason = f"{assertion[2]} in {assertion[1]}"
    else:
        fatal = re.findall(r"^F\d+ .*?\] (.*)|^(LLVM ERROR.*|.*what\(\).*)", done.stderr, re.M)
        reason = "".join(fatal[0]).strip() if fatal else "Repro died without a message"
    return subprocess.CalledProcessError(done.returncode, "Repro", stderr=f"{reason}\n{log}")


def _first_overwrite(
    dumps: str, nodes: list[str], reader: str, wanted: str, found: str
) -> dict[str, str] | None:
    """The first pass after which `reader` gets what `found` wrote over the work of `wanted`."""
    sound = None
    for name, ir in re.findall(r"^ir \w+ pass (\w+)\n(.*?^code \{.*?^\})", dumps, re.M | re.S):
        histories = _operand_histories(ir, nodes, reader)
        intact = sum(history[-1][0] == wanted for history in histories)
        sound = max(intact, sound or 0)
        for history in histories if intact < sound else []:
            writers = [writer for writer, _ in history]
            if writers[-1] == found and wanted in writers[:-1]:
                after = len(writers) - writers[::-1].index(wanted)
                return {"instruction": history[after][1], "pass": name}
    return None


def _operand_histories(ir: str, nodes: list[str], reader: str) -> list[list[tuple[str, str]]]:
    """For each operand that `reader` reads, the (node, instruction) writes that it has seen."""
    viewed: dict[str, str] = {}
    writes: dict[str, list[tuple[str, str]]] = {}
    histories = []
    for line, name, kind in re.findall(r"^ *\d+ (%(\w+) = (\w+) .*?)(?: //.*)?$", ir, re.M):
        operands = [(use, viewed.get(b, b)) for use, b in re.findall(r"@(\w+) %(\w+)", line)]
        if kind == "tensorview":
            viewed[name] = operands[0][1]
            continue
        # Instructions are named after their node; those of a broadcast belong to none.
        node = max((n for n in nodes if f"{name}_".startswith(f"{n}_")), key=len, default="")
        read = [writes.get(b, [(b, "")]) for use, b in operands if use == "in"]
        histories += read if node == reader else []
        for buffer in (b for use, b in operands if use != "in"):
            if node and kind != "copy":
                writes[buffer] = [*writes.get(buffer, [(buffer, "")]), (node, line)]
            elif read:
                writes[buffer] = read[0]
    return histories
