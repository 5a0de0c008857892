import pytest

import reducer
from tests import graphs, simulated_backend


@pytest.fixture
def reduce(tmp_path, monkeypatch):
    """`reducer.reduce` in an empty directory; `fault` configures the simulated backend."""
    monkeypatch.chdir(tmp_path)

    def run(model, fault=None, **options):
        if fault:
            options["backend"] = f"{simulated_backend.__file__}:log={tmp_path / 'log'},{fault}"
        options.setdefault("inputs", graphs.random_feeds(model))
        return reducer.reduce(model, **options)

    return run
