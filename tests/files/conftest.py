import pytest

from tests.files.reading import Reader


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """Works in a folder whose name has a space and an accent, as every test here should survive."""
    folder = tmp_path / "données d'essai"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return Reader(tmp_path)
