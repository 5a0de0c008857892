import pytest

from tests.cli.command import Place, small_chain

FAULT = "when=Sin>Tanh"


@pytest.fixture
def place(tmp_path):
    """A chain on which the simulated backend is wrong where Sin feeds Tanh."""
    return Place(tmp_path).holding(small_chain(), FAULT)


@pytest.fixture(scope="package")
def unbroken(tmp_path_factory):
    """The same, reduced by a run that nothing disturbed. Tests only read it."""
    place = Place(tmp_path_factory.mktemp("unbroken")).holding(small_chain(), FAULT)
    done = place.reduce("--json", "-j", "1")
    assert done.returncode == 0, done.stdout
    (place.path / "stdout").write_text(done.stdout)
    return place
