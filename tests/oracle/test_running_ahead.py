import contextlib

from reducer.backends.process import Host
from reducer.backends.scratch import Scratch
from reducer.backends.spec import parse_spec
from reducer.oracle.observer import Observer
from reducer.oracle.setup import Setup
from tests import simulated_backend
from tests.graphs import chain, make_case


def test_a_guess_is_begun_only_where_a_worker_is_free_for_it(tmp_path):
    first, long, current, guess = (make_case(chain(size), tmp_path) for size in (1, 2, 3, 4))
    backend = parse_spec(f"{simulated_backend.__file__}:delay=0.01")
    with contextlib.closing(Scratch()) as scratch:
        observer = Observer(Setup(backend, None, Host(scratch), jobs=2))
        ledger = observer.setup.ledger
        with contextlib.closing(observer.rig):
            observer.observe(first)
            observer.begin(long)
            observer.begin_in_turn(current, [guess])
            assert ledger.checks == 3
            observer.observe(long)
            observer.begin_in_turn(current, [guess])
            assert ledger.checks == 4
