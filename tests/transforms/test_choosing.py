"""How a transform is named, and what a stranger's result may name."""

import pytest

import reducer
from reducer.commands.inherited import inherit
from reducer.commands.settings import Settings
from reducer.errors import InputError
from reducer.workers.assembly import backend_of
from reducer.workers.transform_spec import parse_transform
from tests.graphs import chain


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ("onnxslm", "Did you mean 'onnxslim'"),
        ("missing.py", "no such transform file"),
        ("tool {model}", "needs both {model}"),
        ("tool '{model} {output}", "no closing quotation"),
        ("onnxslim:version=latest", "not the number of a release"),
    ],
)
def test_a_bad_spec_is_refused(spec, said):
    with pytest.raises(InputError, match=said):
        parse_transform(spec)


def test_a_transform_is_no_backend():
    with pytest.raises(InputError, match="Give it as --transform onnxsim"):
        backend_of("onnxsim")


def test_a_release_is_that_of_the_tools_package():
    spec = parse_transform("onnxconverter-fp16:version=1.16.0")
    assert "onnxconverter-common==1.16.0" in spec.release.requirements
    assert spec.python == spec.release.python


def test_ort_transformers_is_a_transform_and_ort():
    named = "ort-transformers:opt_level=0,opt=all,use_gpu=true"
    backend = backend_of(named)
    assert backend.label == named
    assert [spec.label for spec in backend.specs] == [
        "ort-transformers:opt_level=0,use_gpu=true",
        "ort:opt=all,provider=cuda",
    ]


def inherited(transforms, backend="ort:opt=none"):
    return inherit(Settings(model="m"), {"backend": backend, "transforms": transforms})


def test_a_results_built_in_transforms_are_taken_over():
    specs = ["opset:to=18", "ort-quantize:mode=static,ops=Conv,MatMul"]
    assert inherited([{"spec": each} for each in specs]).transforms == specs


@pytest.mark.parametrize("transforms", [None, [{"spec": "ort-transformers", "in_backend": True}]])
def test_a_result_of_ort_transformers_runs_it_once(transforms):
    settings = inherited(transforms, "ort-transformers:opt_level=0")
    assert len(backend_of(settings.backend, settings.transforms).transforms) == 1


@pytest.mark.parametrize(
    "transforms",
    [
        [{"spec": "mine.py"}],
        [{"spec": "the command"}],
        [{"spec": "touch {model} {output}"}],
        [{"spec": "opset:to={model} {output}"}],
        [{"spec": "onnxslim:version=0.1.82"}],
        [{"spec": "onnxslim:python=python3"}],
        [{"spec": "onnxslim:env.PYTHONPATH=here"}],
        [{"spec": "onnxslim:via=ssh"}],
        [{"spec": "onnxslim", "left_out": ["python"]}],
        [{"spec": "onnxslim"}, 7],
        "mine.py",
    ],
)
def test_a_result_cannot_name_a_command_a_file_or_a_release(transforms):
    with pytest.raises(InputError, match="give each --transform yourself"):
        inherited(transforms)


def test_the_users_own_transform_replaces_the_results():
    result = {"backend": "ort:opt=none", "transforms": [{"spec": "theirs.py"}]}
    assert inherit(Settings(model="m", transforms=["opset"]), result).transforms == ["opset"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "source", "said"),
    [
        ("opset", "", "transform opset cannot be used: name an opset up to"),
        ("opset:too=18", "", "no option 'too'. Did you mean 'to'"),
        ("no-such-tool {model} {output}", "", "there is no program 'no-such-tool'"),
        ("mine.py", "import no_such_tool", "No module named 'no_such_tool'. Install it"),
        ("mine.py", "def rewrite(model): ...", "defines no function `transform`"),
        (
            "mine.py",
            "def transform(model): ...",
            "mine.py fails .* even a lone Relu.* not NoneType",
        ),
    ],
)
def test_a_transform_that_cannot_work_is_no_bug(tmp_path, monkeypatch, spec, source, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=said):
        reducer.check(chain(2), transforms=spec)
