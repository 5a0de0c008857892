"""version= and the private ONNX Runtime. The package index is a folder of SIMULATED wheels."""

import os
import subprocess
import sysconfig
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import reducer
from reducer.cli.main import main
from reducer.workers.releases import Release, cached_environments, release_of
from reducer.workers.spec import parse_spec
from tests.cli.command import Place
from tests.graphs import parse
from tests.report.results import SAMPLES
from tests.triage.campaigns import save, table_in, triage

MODEL = parse("g (float[2] x) => (float[2] y) {y = Sin(x)}")
OURS = sysconfig.get_path("purelib")
RENUMBERED = f"""
__path__ = [{OURS!r} + "/onnxruntime"]
exec(open(__path__[0] + "/__init__.py").read())
__version__ = "{{}}"
"""


def add_wheel(index, name, version, files):
    folder, info = index / name.replace("_", "-"), f"{name}-{version}.dist-info"
    folder.mkdir(exist_ok=True)
    about = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    file = f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(folder / file, "w") as wheel:
        for path, text in (files | about).items():
            wheel.writestr(path, text)
    with open(folder / "index.html", "a") as page:
        page.write(f'<a href="{file}">{file}</a>\n')


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Its packages are those of the tests' own environment, under other numbers."""
    index = tmp_path_factory.mktemp("index")
    for version in ("1.17.3", "1.99.0"):
        files = {"onnxruntime/__init__.py": RENUMBERED.format(version)}
        add_wheel(index, "onnxruntime", version, files)
    for name, versions in {"numpy": "1.26 2.1", "onnx": "1.17 1.22", "ml_dtypes": "0.5"}.items():
        for version in versions.split():
            add_wheel(index, name, version, {f"{name}.pth": OURS})
    return index


@pytest.fixture(autouse=True)
def pip_conf(index, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")):
            monkeypatch.delenv(name)
    conf = tmp_path / "pip.conf"
    conf.write_text(f"[global]\nquiet = 1\n[install]\nindex-url = {index.as_uri()}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(conf))
    monkeypatch.setenv("UV_OFFLINE", "1")
    for name in ("ONNX_REDUCE_CACHE", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.chdir(tmp_path)
    return conf


def installed(release):
    return {each.stem for each in release.folder.glob("lib/*/site-packages/*.dist-info")}


def leftovers(release):
    return [each for each in release.folder.parent.iterdir() if each.suffix != ".lock"]


def test_nothing_that_users_install_overwrites_their_onnxruntime():
    project = tomllib.loads((SAMPLES.parent / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]

    def brought(requirements):
        for each in map(Requirement, requirements):
            yield each.name
            for extra in each.extras if each.name == "onnx-reduce" else ():
                yield from brought(extras[extra])

    assert "onnxruntime" not in {*brought(project["dependencies"])}
    bringing = {name for name in extras if "onnxruntime" in {*brought(extras[name])}}
    assert bringing == {"cpu", "dev", "bench"}


def test_a_spec_keeps_its_version_and_shows_no_cache(index):
    spec = parse_spec("ort:opt=basic,version=1.17.3")
    assert str(spec) == spec.label == "ort:opt=basic,version=1.17.3"
    assert spec.options == {"opt": "basic"} and spec.python == spec.release.python
    other = parse_spec("ort:version=1.17.3,python=/opt/python3.9")
    assert parse_spec(str(other)) == other and other.python != spec.python
    assert parse_spec("ort:version=1.20.1,provider=cuda").release.package == "onnxruntime-gpu"
    assert "iree-runtime==20240410.859" in release_of("iree", "20240410.859").requirements
    own = parse_spec(f"{Path(__file__)}:version=3")
    assert own.options == {"version": "3"} and own.release is None


@pytest.mark.parametrize(
    "text", ["glow:version=1", "ort:version=", "ort:version=../1", "ort:version=1 --index=x"]
)
def test_what_is_no_release_is_refused(text):
    with pytest.raises(reducer.InputError, match="version="):
        parse_spec(text)


def test_parallel_runs_make_one_environment_that_suits_the_release():
    release, said = release_of("ort", "1.17.3"), []
    Path("uv.toml").write_text("no-index = true")  # as a stranger's folder might hold
    with ThreadPoolExecutor() as pool:
        seen = pool.map(lambda _: release.fetch(said.append) or installed(release), range(3))
        suited = {"onnxruntime-1.17.3", "numpy-1.26", "onnx-1.17", "ml_dtypes-0.5"}
        assert list(seen) == [suited] * 3
    assert "Fetching onnxruntime 1.17.3" in said[0] and leftovers(release) == [release.folder]
    release.fetch(pytest.fail)


@pytest.mark.parametrize("setting", ["uv's variable", "uv's file", "pip's folders"])
def test_other_ways_to_name_the_index(setting, index, pip_conf, monkeypatch):
    pip_conf.write_text("")
    if setting == "uv's variable":
        pip_conf.write_text("[global]\nindex-url = file:///no/such/index")
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.as_uri())
    elif setting == "uv's file":
        (folder := Path(os.environ["XDG_CONFIG_HOME"], "uv")).mkdir(parents=True)
        (folder / "uv.toml").write_text(f'index-url = "{index.as_uri()}"')
    else:
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", " ".join(map(os.path.relpath, index.iterdir())))
    (release := release_of("ort", "1.99.0")).fetch(print)
    assert {"onnxruntime-1.99.0", "numpy-2.1", "onnx-1.22"} < installed(release)


def test_a_fetch_that_fails_or_is_stopped_leaves_no_environment(monkeypatch):
    with pytest.raises(reducer.InputError, match=r"(?s)9\.9 cannot be fetched.*uv says"):
        release_of("ort", "9.9").fetch(print)
    release, uv = release_of("ort", "1.99.0"), Release._uv

    def stopped_while_installing(self, arguments, *rest):
        if "install" in arguments:
            raise KeyboardInterrupt
        uv(self, arguments, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Release, "_uv", stopped_while_installing)
        release.fetch(print)
    assert leftovers(release) == [] and not release.is_fetched
    (release.folder.parent / f".{release.folder.name}-of-a-killed-run/environment").mkdir(
        parents=True
    )
    assert cached_environments() == []
    release.fetch(print)
    assert leftovers(release) == [release.folder]


@pytest.mark.slow
def test_a_release_is_reduced_listed_and_cleared(tmp_path, monkeypatch, capsys):
    sample = SAMPLES / "ort-relu-clip"
    monkeypatch.setenv("PYTHONPATH", OURS)  # a build there must not pass for the release
    options = {"inputs": sample / "inputs.npz", "passes": ["grow"], "jobs": 1}
    result = reducer.reduce(sample / "model.onnx", backend="ort:version=1.17.3", **options)
    assert result.record["versions"]["backend"] == "1.17.3"
    assert "onnxruntime==1.17.3 'numpy<2'" in result.record["install"]
    monkeypatch.setattr("reducer.commands.availability.BUILT_IN", ())
    monkeypatch.setattr("reducer.cli.tables.backends", lambda found: ())
    assert main(["backends"]) == 0
    listing = capsys.readouterr().out
    assert "  onnxruntime-1.17.3-" in listing
    subprocess.run(listing.splitlines()[-1], shell=True, check=True)
    assert os.listdir(tmp_path / "onnx_reduce_cache") == []


@pytest.mark.slow
def test_without_onnxruntime_a_private_copy_is_fetched_and_announced(tmp_path):
    place = Place(tmp_path / "place").holding(MODEL)
    (place.path / "sitecustomize.py").write_text("import sys; sys.modules['onnxruntime'] = None")
    place.env["PYTHONPATH"] += f"{os.pathsep}{place.path}"
    first, second = (place.run("check", *place.arguments("--repeat", "1", "--quiet")) for _ in "12")
    assert "not installed" in first.stderr and "Fetching onnxruntime" in first.stderr
    assert (first.returncode, second.returncode, second.stderr) == (0, 0, "")
    assert [each.name[:18] for each in cached_environments()] == ["onnxruntime-newest"]


@pytest.mark.slow
def test_triage_fetches_a_release(tmp_path):
    save(tmp_path / "models", {"healthy.onnx": MODEL})
    triage(tmp_path / "models", "--backend", "ort:version=1.99.0", "-o", tmp_path / "bugs")
    table = table_in(tmp_path / "bugs")
    assert table["versions"]["backend"] == "1.99.0" and len(table["agrees"]) == 1
