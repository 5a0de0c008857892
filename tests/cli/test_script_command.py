"""The last line of a summary shows the failure when it is pasted."""

import subprocess
import sys

import pytest

from tests.graphs import parse


@pytest.mark.slow
def test_it_names_the_backends_interpreter_and_its_local_options(place):
    python = place.path / "their python"
    python.write_text(f'#!/bin/sh\necho ran >> "$0.log"\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    model = parse("g (float[2] x) => (float[2] y) {y = Sin(x)}")
    done = place.holding(model, f"when=Sin,python={python}").reduce("--passes", "delete")
    (log := place.path / "their python.log").unlink()
    command = done.stdout.splitlines()[-1]
    pasted = subprocess.run(command, shell=True, cwd=place.path, capture_output=True, check=False)
    assert pasted.returncode == 1 and b"lacks" not in pasted.stdout and log.exists()
