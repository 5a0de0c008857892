import contextlib
import os
import zipfile
from pathlib import Path

import pytest

from reducer.errors import InputError
from reducer.report import archive
from reducer.report.folder import (
    STAGED_ARCHIVE,
    ResultFolder,
    files_in,
    stored_result,
    write_record,
)
from tests.report.records import released_record


def claimed(path):
    return contextlib.closing(ResultFolder(Path(path)))


def publish(folder, files, *, packed=False):
    with folder.staging() as stage:
        for name, text in files.items():
            (stage / name).parent.mkdir(exist_ok=True)
            (stage / name).write_text(text)
        record = write_record(stage, released_record())
        if packed:
            archive.write_archive(stage / STAGED_ARCHIVE, stage, record.files, "top")
        folder.commit(stage)


def test_a_new_result_replaces_the_old_one_and_nothing_else(tmp_path):
    with claimed(tmp_path / "out") as folder:
        publish(folder, {"model.onnx": "old", "backend/ir.txt": "old"}, packed=True)
        (folder.path / "notes.txt").write_text("mine")
        assert archive.is_ours(tmp_path / "out.zip")
        publish(folder, {"model.onnx": "new"})
    assert sorted(os.listdir(tmp_path / "out")) == ["model.onnx", "notes.txt", "result.json"]
    assert (tmp_path / "out/model.onnx").read_text() == "new"
    assert os.listdir(tmp_path) == ["out"], "the old result's zip is stale"


def test_clearing_leaves_nothing(tmp_path):
    with claimed(tmp_path / "out") as folder:
        publish(folder, {"test_data_set_0/input_0.pb": ""}, packed=True)
        folder.clear()
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("name", ["out/model.onnx", "out/backend/x", "out/report.md/x", "out.zip"])
def test_a_foreign_file_is_refused(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(tmp_path / name, "w"):
        pass
    with claimed(tmp_path / "out") as folder, pytest.raises(InputError, match="is not ours"):
        folder.require_no_foreign_files()


def test_a_foreign_zip_that_arrives_during_the_run_is_kept(tmp_path):
    with claimed(tmp_path / "out") as folder:
        (tmp_path / "out.zip").write_text("mine")
        publish(folder, {"model.onnx": ""}, packed=True)
        folder.clear()
    assert (tmp_path / "out.zip").read_text() == "mine"


@pytest.mark.parametrize("given", [".", "./", "../a.b", "../a.b/", "sub/.."])
def test_the_zip_lies_beside_the_folder_however_that_is_spelled(tmp_path, monkeypatch, given):
    (tmp_path / "a.b/sub").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a.b")
    with claimed(given) as folder:
        publish(folder, {"model.onnx": ""}, packed=True)
    assert sorted(os.listdir(tmp_path)) == ["a.b", "a.b.zip"]


def test_one_run_at_a_time(tmp_path):
    with claimed(tmp_path), pytest.raises(InputError, match="in use by another run"):
        ResultFolder(tmp_path)


def test_a_file_cannot_be_the_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be written"):
        ResultFolder(tmp_path / "file")


@pytest.mark.parametrize("moves", range(4))
def test_a_commit_that_was_cut_short_is_completed_by_the_next_run(tmp_path, monkeypatch, moves):
    real, left = os.replace, iter(range(moves))

    def replace(source, target):
        if next(left, None) is None:
            raise SystemExit
        real(source, target)

    with claimed(tmp_path / "out") as folder:
        publish(folder, {"model.onnx": "old", "good.onnx": "old"}, packed=True)
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(os, "replace", replace)
            publish(folder, {"model.onnx": "new", "repro.py": "new"}, packed=True)
    assert not (tmp_path / "out.zip").exists()
    with claimed(tmp_path / "out") as folder:
        assert sorted(files_in(folder.path)) == stored_result(folder.path).files
    with zipfile.ZipFile(tmp_path / "out.zip") as packed:
        assert packed.read("top/model.onnx") == (tmp_path / "out/model.onnx").read_bytes() == b"new"


def test_the_zip_reaches_another_file_system(tmp_path, monkeypatch):
    real = os.replace

    def replace(source, target):
        if Path(source).name == STAGED_ARCHIVE:
            raise OSError("cross-device link")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    with claimed(tmp_path / "out") as folder:
        publish(folder, {"model.onnx": ""}, packed=True)
    assert sorted(os.listdir(tmp_path)) == ["out", "out.zip"]
