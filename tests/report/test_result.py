"""Whole results: their keys, their causes on real bugs, and which of them are the same bug."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from msgspec.structs import replace

import reducer
from reducer.api import run_reduce
from reducer.commands.settings import Settings
from reducer.errors import InputError
from reducer.report import archive
from reducer.report.result import StaleRead
from reducer.report.sameness import bug_identity
from tests.adapters.hosted import require
from tests.explain.simulated import planted, rewriting
from tests.graphs import chain, parse, random_feeds
from tests.report.results import X, reduce, reduce_sample, zipped

pytestmark = pytest.mark.slow

SINE = parse("g (float[2,4] x) => (float[2,4] y) {y = Sin(x)}")


def test_the_rule_is_named_on_onnx_runtime(relu_clip):
    cause = relu_clip.record["cause"]
    assert (cause["passes"], cause["on_original"]) == (["FuseReluClip"], "cured")
    assert "disabled_optimizers=['FuseReluClip']" in cause["workaround"]
    assert (cause["wrong_alone"], cause["stale_read"]) == (False, None)
    assert relu_clip.record["third_opinion"]["supports"] == "reference"
    assert relu_clip.zip_path.name == "relu-clip.v2.zip"


def test_good_onnx_agrees_on_the_same_data(relu_clip):
    inputs = relu_clip.folder / "test_data_set_0"
    onnx.checker.check_model(relu_clip.folder / "good.onnx", full_check=True)
    assert reducer.check(relu_clip.folder / "good.onnx", inputs=inputs, repeat=1).agrees


def test_every_key_is_documented(relu_clip):
    def keys(item):
        if isinstance(item, list):
            return {key for each in item for key in keys(each)}
        return {*item, *keys(list(item.values()))} if isinstance(item, dict) else set()

    page = (Path(__file__).parents[2] / "docs/reference/results.md").read_text(encoding="utf-8")
    record = {**relu_clip.record, "fingerprint": None}
    assert keys(record) - set(re.findall(r"`([\w-]+)`", page)) == set()


def test_the_reused_buffer_is_named_on_glow(tmp_path):
    require("glow")
    result = reduce_sample("glow-sharebuffers", tmp_path / "out", backend="glow")
    stale = result.record["cause"]["stale_read"]
    assert stale["node"].startswith("Mul") and stale["pass"] == "ShareBuffers"
    assert "elementsub" in stale["instruction"]
    assert result.record["cause"]["passes"] == ["-optimize-ir=false"]
    (command,) = result.record["backend_files"]["commands"]
    assert shlex.join(command) in (result.folder / "report.md").read_text("utf-8")
    argv = [os.environ["GLOW_REPRO"], *command[1:]]
    done = subprocess.run(argv, cwd=result.folder / "backend", capture_output=True, check=False)
    assert b"Verification failed" in done.stdout + done.stderr


def test_doubt_about_the_reference_comes_first(tmp_path):
    sides = {"backend": planted(), "reference": planted(when="Sin")}
    result = reduce(SINE, tmp_path / "out", inputs={"x": X}, passes=["delete"], **sides)
    assert result.record["cause"]["summary"].startswith("The reference may be the wrong one")
    assert "may be the wrong one" in (result.folder / "report.md").read_text("utf-8")[:200]


def test_a_large_case_after_an_early_stop_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "GITHUB_LIMIT", 1000)
    model, backend = chain(400, {200: "Tanh"}), planted(when="Tanh")
    result = reduce(
        model, tmp_path / "o", inputs=random_feeds(model), backend=backend, max_checks=1
    )
    assert result.nodes_after == 400 and result.record["verified"]
    assert "GitHub takes attachments" in result.record["warnings"][-1]
    report = zipped(result)["o/report.md"].decode()
    assert len(report) < 65_536 and "leaves out 376 nodes" in report
    assert not any(".onnx-reduce" in name for name in zipped(result))


def test_sequences_strings_and_bodies_are_reported_without_a_reference(tmp_path):
    def refuses(model, feeds):
        if model.graph.node[0].op_type == "If":
            raise RuntimeError("no such thing")
        return list(feeds.values())

    model = parse(
        """g (seq(float[2]) s, string[2] t, bool c) => (float[2] y) {
            y = If (c) <then_branch = a () => (float[2] p) {p = my.Thing <k = "v"> (s, t)},
                        else_branch = b () => (float[2] q) {q = my.Thing (s, t)}>}"""
    )
    model.opset_import.add(domain="my", version=1)
    feeds = {"s": [np.ones(2, "f")], "t": np.array(["<b>", "é"], object), "c": np.array(True)}
    result = reduce(model, tmp_path / "out", inputs=feeds, backend=refuses, passes=["delete"])
    assert result.record["third_opinion"]["supports"] == "unavailable"
    assert "No other runtime" in (result.folder / "report.md").read_text("utf-8")
    assert "&lt;b&gt;" in (result.folder / "report.html").read_text("utf-8")


def test_each_of_several_failures_has_its_zip_and_loses_it_with_its_folder(tmp_path):
    model = chain(8, {2: "Tanh", 6: "Cos"})

    def reduce_each(backend):
        given = {"inputs": [random_feeds(model)], "passes": ["delete"], "overwrite": True}
        settings = Settings(model=model, backend=backend, output=tmp_path, jobs=1, **given)
        run_reduce(settings, lambda event: None, each=True)
        return sorted(os.listdir(tmp_path))

    first, second = ["failure-1", "failure-1.zip"], ["failure-2", "failure-2.zip"]
    assert reduce_each(planted(when="Tanh", when2="Cos")) == first + second
    assert reduce_each(planted(when="Tanh")) == first


def test_a_foreign_zip_is_found_before_the_first_check(tmp_path):
    (tmp_path / "out.zip").write_text("mine")
    with pytest.raises(InputError, match=r"out\.zip is not ours"):
        reduce(SINE, tmp_path / "out", backend=lambda *_: pytest.fail("it was run"))


def test_a_zip_is_not_replaced_by_its_own_reduction(relu_clip, tmp_path):
    (tmp_path / "bug.zip").write_bytes(relu_clip.zip_path.read_bytes())
    with pytest.raises(InputError, match="which is being reduced"):
        reduce(tmp_path / "bug.zip", tmp_path / "bug")


def identity_of(graph, backend, folder, **options):
    model = parse(f"g (float[2,4] x, float[2,4] w) => (float[2,4] y) {{{graph}}}")
    passes = ["delete", "tidy"]
    feeds = random_feeds(model)
    return bug_identity(
        reduce(model, folder, inputs=feeds, backend=backend, passes=passes, **options).typed
    )


def test_one_bug_beside_different_bystanders_is_one(tmp_path):
    def spoil_a_sine_that_is_read(graph):
        for node in graph.node:
            if node.op_type == "Sin" and node.output[0] not in [each.name for each in graph.output]:
                node.op_type = "Cos"

    backend = rewriting(spoil_a_sine_that_is_read)
    first = identity_of("a = Sin(x) y = Exp(a)", backend, tmp_path / "1")
    assert first == identity_of("b = Sin(w) y = Mul(b, x)", backend, tmp_path / "2", anonymize=True)


def test_two_bugs_in_one_operator_stay_apart(tmp_path):
    def ignore_attributes(graph):
        for node in graph.node:
            del node.attribute[:]

    backend = rewriting(ignore_attributes)
    found = [
        identity_of(f"y = HardSigmoid <{attribute}> (x)", backend, tmp_path / attribute)
        for attribute in ("alpha = 0.7", "alpha = 0.9", "beta = 0.1")
    ]
    assert found[0] == found[1] != found[2]


def test_stale_reads_are_one_bug_whichever_nodes_they_hit(relu_clip):
    def stale(nodes):
        read = StaleRead("", nodes[0].name, "a", "b", None, None)
        cause = replace(relu_clip.typed.cause, stale_read=read)
        return bug_identity(replace(relu_clip.typed, cause=cause, nodes=nodes))

    nodes = relu_clip.typed.nodes
    assert stale(nodes[:1]) == stale(nodes[1:]) != bug_identity(relu_clip.typed)
