import pytest

from tests.cli.command import Place, small_chain


@pytest.fixture
def place(tmp_path):
    """A chain on which the simulated backend is wrong where Sin feeds Tanh."""
    return Place(tmp_path).holding(small_chain(), "when=Sin>Tanh")
