"""The docs' commands work, their output is what the docs show, and their links lead somewhere."""

import ast
import os
import re
import shlex
import subprocess
import sys
import textwrap
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import pytest

from reducer.cli import arguments
from reducer.errors import InputError
from reducer.search.passes.table import PASSES

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/**/*.md", "samples/README.md")
    for path in ROOT.glob(pattern)
)
FENCE = re.compile(r"(<!-- not run: .+ -->\n)?^( *)```(\w*)\n((?:.*\n)*?)\2```$", re.MULTILINE)
# Counts of checks, sizes and releases move with the search and with what is installed.
VARYING = re.compile(r"\[ *\d+\]|[\d,]+ checks?|[\d.]+ k?B\b|\d+\.\d+\.\d+")


class Block(NamedTuple):
    language: str
    text: str
    is_run: bool


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    return [
        Block(language, textwrap.dedent(text), language == "console" and not excuse)
        for excuse, _, language, text in FENCE.findall(read(page))
    ]


def joined(text):
    return re.sub(r" *\\\n *", " ", text)


def transcript(page):
    """Each command that is to be run, with the output that is shown for it."""
    text = "".join(joined(block.text) for block in blocks(page) if block.is_run)
    return [step.partition("\n")[::2] for step in re.split(r"(?m)^\$ ", text)[1:]]


def missing(shown, output):
    """The first stretch of what is shown that the output lacks, or has out of order."""

    def plain(text):
        return " ".join(VARYING.sub("#", text).split())

    rest = plain(output)
    for stretch in filter(None, map(plain, shown.split("..."))):
        _, found, rest = rest.partition(stretch)
        if not found:
            return stretch
    return None


def test_output_is_compared_in_order_and_by_its_values():
    output = "Reduced 9 nodes to 2 in 1,053 checks:\n  Relu\n  Clip\n"
    assert missing("to 2\nin 7 checks: ... Clip", output) is None
    assert missing("Reduced 9 nodes to 3", output) == "Reduced 9 nodes to 3"
    assert missing("Clip\n...\nRelu", output) == "Relu"


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if transcript(page)])
def test_transcripts_are_true(page, tmp_path):
    for name in ("samples", "docs"):
        (tmp_path / name).symlink_to(ROOT / name)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    code, outputs = 0, {}
    for command, shown in transcript(page):
        done = subprocess.run(
            f"exec 2>&1; (exit {code}); {command}",  # so that `echo $?` sees the command before
            shell=True,
            cwd=tmp_path,
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        code, outputs[command] = done.returncode, done.stdout
        lacking = missing(shown, done.stdout)
        if lacking and "ort agrees with" in done.stdout and "samples/" in command:
            release = version("onnxruntime")
            if release not in read("samples/README.md"):
                pytest.skip(f"ONNX Runtime {release} has fixed the bug that {page} shows")
        assert not lacking and code in (0, 1), f"$ {command}\n{done.stdout}"
    if page == "docs/tutorial.md":  # the README opens with the same run
        commands, shown = blocks("README.md")[:2]
        command = commands.text.splitlines()[-1].removeprefix(".venv/bin/")
        assert missing(shown.text, outputs[command]) is None


def our_commands(page):
    """The arguments of each use of the command, in a block or within a sentence."""
    shell = [each.text for each in blocks(page) if each.language in ("bash", "sh", "console")]
    prose = " ".join(FENCE.sub("", read(page)).split())
    text = "\n".join([*map(joined, shell), *re.findall(r"`([^`]+)`", prose)])
    lines = re.findall(r"(?m)(?:^[$ ]*|\| |\.venv/bin/)onnx-reduce (.+)", text)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", [page for page in PAGES if our_commands(page)])
def test_commands_parse_and_their_samples_exist(page):
    for words in our_commands(page):
        try:
            arguments.parse(words)
        except InputError as error:
            pytest.fail(f"onnx-reduce {shlex.join(words)}: {error}")
        for word in words:
            if word.startswith(("samples/", "docs/")) and "NAME" not in word:
                assert (ROOT / word).exists()


def test_python_examples_parse():
    for page in PAGES:
        for block in blocks(page):
            if block.language == "python":
                ast.parse(block.text, page)


def test_the_pass_in_contributing_passes_its_own_test(tmp_path):
    source, test, *_ = (b.text for b in blocks("CONTRIBUTING.md") if b.language == "python")
    names = {}
    exec(source + re.sub(r"from \S+\.activations import .*", "", test), names)
    names["test_an_activation_becomes_a_relu"](tmp_path)


def test_the_reference_lists_every_pass_in_order():
    section = read("docs/reference/usage.md").partition("\n## Passes\n")[2].partition("\n## ")[0]
    assert re.findall(r"(?m)^\| `(\w+)`", section) == [each.name for each in PASSES]


def anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.+)", FENCE.sub("", read(path)))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    """The file and the anchor of each relative link."""
    targets = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", FENCE.sub("", read(page)))
    here = ROOT / page
    return [((here.parent / file if file else here).resolve(), anchor) for file, anchor in targets]


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), path


def test_the_readme_leads_to_every_page():
    linked = {path for path, _ in links("README.md")}
    assert {path.resolve() for path in ROOT.glob("docs/**/*.md")} <= linked
