import os
import shutil

import pytest

from tests.explain.simulated import SIMULATED
from tests.report.results import (
    exported_model,
    fails_on_the_whole_export,
    hostile_model,
    reduce,
    reduce_sample,
)


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


@pytest.fixture(scope="package")
def hostile(tmp_path_factory):
    model, feeds = hostile_model()
    backend = f"{SIMULATED}:when=Relu>Sin,switches=1"
    folder = tmp_path_factory.mktemp("hostile") / "result"
    return reduce(model, folder, inputs=feeds, backend=backend, passes=["delete"])


@pytest.fixture(scope="package")
def exported(tmp_path_factory):
    (model, feeds), folder = exported_model(), tmp_path_factory.mktemp("exported") / "result"
    return reduce(model, folder, inputs=feeds, backend=fails_on_the_whole_export, passes=["delete"])


@pytest.fixture(scope="package")
def relu_clip(tmp_path_factory):
    return reduce_sample("ort-relu-clip", tmp_path_factory.mktemp("real") / "relu-clip.v2")


@pytest.fixture(scope="package")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), "")
    if not program:
        missing("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="package")
def mermaid_script():
    if not os.environ.get("MERMAID_JS"):
        missing("MERMAID_JS does not name the mermaid.min.js of npm's mermaid package")
    return os.environ["MERMAID_JS"]
