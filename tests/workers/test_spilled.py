"""Large outputs lie in a file, and take memory only while they are in use."""

import gc
import sys

import numpy as np
import psutil
import pytest

from reducer.workers import wire
from reducer.workers.spilled import Spilled

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads a process's mappings")
ARRAYS = {"odd": np.arange(70_001, dtype="f"), "large": np.arange(2**20, dtype="f")}


def unpacked(path):
    return wire.unpack(wire.pack(ARRAYS, str(path)), str(path))


def resident_bytes(path):
    return [each.rss for each in psutil.Process().memory_maps() if str(path) in each.path]


def test_a_value_that_was_read_is_given_back_and_can_be_read_again(tmp_path):
    values = Spilled(unpacked(spill := tmp_path / "spill"))
    for _ in range(2):
        large = values["large"]
        assert np.array_equal(large, ARRAYS["large"])
        assert resident_bytes(spill)[0] >= large.nbytes
        del large
        assert resident_bytes(spill)[0] < ARRAYS["large"].nbytes / 2


def test_the_file_goes_with_its_last_array_and_needs_no_collection(tmp_path):
    gc.disable()
    try:
        values = unpacked(spill := tmp_path / "spill")
        assert resident_bytes(spill)
        del values
        assert not resident_bytes(spill)
    finally:
        gc.enable()
