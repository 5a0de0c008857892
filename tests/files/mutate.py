"""Damages each format at random, and expects a result or a refusal, under caps on memory and CPU.

python -m tests.files.mutate ROUNDS [SEED [FORMAT]]
"""

import contextlib
import faulthandler
import random
import re
import resource
import sys
import tempfile
import traceback
import warnings
import zipfile
from pathlib import Path

import numpy as np
import psutil
from google.protobuf.message import Message
from onnx import numpy_helper

from reducer.errors import InputError
from reducer.files import limits
from reducer.inputs.sets import input_sets
from tests.files.formats import GRAPH, INPUTS, MODELS, write, zipped
from tests.files.reading import Reader
from tests.graphs import parse

EXTRA_MEMORY = 1 << 30
CPU_SECONDS_PER_CASE = 10
NUMBERS = [0, 1, -1, 2, 7, 255, 2**31 - 1, -(2**31), 10**6, 10**9, 2**62, -(2**63)]
TOKENS = [b"[", b"(" * 5000, b"{", b"<", b'"', b"\\", b"#", b"null", b"1e999", b"\xff" * 9, b"\0"]
VARIED = """
g (float[N,C,H,W] image, int64[N,S] ids, int64[N] n, int64[2] target, seq(float[2]) items)
    => (float[?,?] y, float[?,?,?] e, float[2] item)
<float[1,2,1,1] w = {1, 2}, float[3,2] table = {1, 2, 3, 4, 5, 6}, int64 zero = {0},
 int64 one = {1}, int64[1] axes = {1}, int64[2] flat = {0, -1}> {
    conv = Conv<strides = [2, 2], group = 1, pads = [0, 0, 0, 0]>(image, w)
    pool = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(conv)
    space = SpaceToDepth<blocksize = 2>(pool)
    left, right = Split<axis = 1, num_outputs = 2>(space)
    both = Concat<axis = 1>(right, left)
    rows = Reshape(both, flat)
    y = Reshape(rows, target)
    shape = Shape(ids)
    length = Gather(shape, one)
    steps = Range(zero, length, one)
    column = Unsqueeze(n, axes)
    mask = Less(steps, column)
    kept = Where(mask, ids, zero)
    looked = Gather<axis = 0>(table, kept)
    e = Transpose<perm = [0, 2, 1]>(looked)
    item = SequenceAt(items, zero)
}
"""


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, span = rng.randrange(len(data) + 1), rng.choice([1, 2, 8, 64])
        match rng.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + span]
            case 2:
                data[at:at] = data[at : at + span] * rng.choice([1, 2, 200])
            case 3:
                data[at:at] = rng.choice(TOKENS)
            case 4 if numbers := list(re.finditer(rb"\d+", bytes(data))):
                data[slice(*rng.choice(numbers).span())] = b"%d" % rng.choice(NUMBERS)
            case 5:
                data[at : at + 4] = (rng.choice(NUMBERS) % 2**32).to_bytes(4, "little")
            case _:
                data[at : at + 1] = rng.randbytes(1)
    return bytes(data)


def mutate_file(path, rng):
    """Half the time a zip is damaged within a member, which its checksum would otherwise shield."""
    if not zipfile.is_zipfile(path) or rng.random() < 0.5:
        return mutate_bytes(path.read_bytes(), rng)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice(list(members))
    return zipped(members | {name: mutate_bytes(members[name], rng)})


def fields_of(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from fields_of(inner)


def mutate_fields(model, rng):
    """Damage that still parses, and so reaches the graph's checks and the generator."""
    for _ in range(rng.choice([1, 2, 4])):
        if not (fields := list(fields_of(model))):
            break
        message, field, value = rng.choice(fields)
        words = [text for _, _, text in fields if isinstance(text, str)]
        new = rng.choice(words if field.type == field.TYPE_STRING else NUMBERS)
        with contextlib.suppress(TypeError, ValueError):  # the field cannot hold it
            if isinstance(value, Message) or rng.random() < 0.1:
                message.ClearField(field.name)
            elif isinstance(value, int | float | str | bytes):
                setattr(message, field.name, new)
            elif field.message_type or rng.random() < 0.3:
                del value[rng.randrange(len(value))]
            else:
                value[rng.randrange(len(value))] = new
    return model.SerializeToString()


def read(reader, source, inputs):
    for each in input_sets(source, reader.store, inputs=inputs, shapes={}, ranges={}, seed=0):
        reader.arrays(each.case.inputs)


def attempts(reader, name, rng):
    """Endless calls, each of which reads one newly damaged file."""
    kind, _, form = name.partition(": ")
    if kind == "inputs":
        specs = INPUTS[form]()
        files = sorted(path for path in Path().rglob("*") if path.is_file())
        source = reader.open(GRAPH)
    else:
        model = parse(VARIED)
        if form == "large":
            model.graph.initializer.append(numpy_helper.from_array(np.ones(4100, "f"), "large"))
        specs, source = [], None
        files = [Path(write("model", MODELS.get(form, model.SerializeToString)()))]
    while True:
        path = rng.choice(files)
        clean = path.read_bytes()
        if form == "fields":
            path.write_bytes(mutate_fields(parse(VARIED), rng))
        elif form == "large":  # the weights are most of it, and any bytes will do there
            path.write_bytes(mutate_bytes(clean[:-16000], rng) + clean[-16000:])
        else:
            path.write_bytes(mutate_file(path, rng))
        yield lambda path=path: read(reader, source or reader.open(path), specs)
        path.write_bytes(clean)


def main(rounds, seed="0", only=""):
    faulthandler.enable()
    warnings.simplefilter("error")
    limits.GENERATED_BYTES = limits.TENSOR_BYTES = EXTRA_MEMORY // 16  # so that the cap is fair
    memory = psutil.Process().memory_info().vms + EXTRA_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    names = [f"inputs: {form}" for form in INPUTS]
    names += [f"model: {form}" for form in (*MODELS, "large", "fields")]
    read_count = refused = faults = 0
    for name in (name for name in names if only in name):
        with (
            tempfile.TemporaryDirectory() as top,
            tempfile.TemporaryDirectory() as work,
            contextlib.chdir(work),
        ):
            calls = attempts(Reader(Path(top)), name, random.Random(f"{seed} {name}"))
            for number, call in zip(range(int(rounds)), calls, strict=False):
                used = int(sum(psutil.Process().cpu_times()[:2]))
                resource.setrlimit(resource.RLIMIT_CPU, (used + CPU_SECONDS_PER_CASE, -1))
                try:
                    call()
                    read_count += 1
                except InputError as error:
                    refused += 1
                    if "fit in memory" in str(error):
                        faults += 1
                        print(f"{name}, round {number}: {error}")
                except Exception:
                    faults += 1
                    print(f"{name}, round {number}: {traceback.format_exc(-3)}")
    print(f"{read_count} read, {refused} refused, {faults} faults")
    return int(bool(faults or not read_count or not refused))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
