"""report.html, and the graph of report.md, in real Chromium."""

import contextlib
import re

import pytest

from reducer.report.diagram import Arrow, Box, Diagram
from reducer.report.mermaid import mermaid
from reducer.report.spelling import printable
from tests.report.results import HOSTILE

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def opened(browser, result, **settings):
    """The page, which must load nothing and log nothing, such as a breach of its policy."""
    address, seen = (result.folder / "report.html").as_uri(), []
    with contextlib.closing(browser.new_page(offline=True, **settings)) as page:
        page.on("request", lambda request: seen.append(request.url))
        page.on("console", lambda message: seen.append(message.text))
        page.on("pageerror", lambda error: seen.append(error))
        page.goto(address)
        yield page
    assert seen == [address]


def test_a_click_shows_a_nodes_values(browser, relu_clip):
    (wrong,) = relu_clip.record["wrong_outputs"]
    with opened(browser, relu_clip) as page:
        panel = page.locator(".panel:visible")
        assert panel.locator("h3").inner_text().startswith("Clip")
        assert wrong["elements"][0]["actual"] in panel.locator(".value.bad pre").inner_text()
        page.locator(".box.node", has_text="Relu").click()
        assert panel.locator("h3").inner_text().startswith("Relu")
        assert panel.locator(".value pre").count() == 2
        assert page.locator(".chart .kept").count() == 2
        assert page.locator(".chart circle").count() == len(relu_clip.record["steps"])
        assert "FuseReluClip" in page.locator(".listing", has_text="optimized").inner_text()


def test_hostile_names_stay_text(browser, hostile):
    with opened(browser, hostile, viewport={"width": 400, "height": 800}) as page:
        names = page.locator(".panel code").all_text_contents()
        assert {printable(name, lines=True) for name in HOSTILE[:5]} == set(names)
        assert page.evaluate("[document.scripts.length, document.images.length]") == [1, 0]
        assert page.evaluate("window.injected") is None
        assert page.locator(".errors rect.bad").count() == 8
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.mark.parametrize("width", [1280, 400])
def test_an_exports_graph_is_readable_with_the_failing_node_in_view(browser, exported, width):
    with opened(browser, exported, viewport={"width": width, "height": 800}) as page:
        frame, wrong = (page.locator(s).bounding_box() for s in (".canvas .scroll", ".box.wrong"))
        for start, size in (("x", "width"), ("y", "height")):
            assert frame[start] <= wrong[start] <= frame[start] + frame[size] - wrong[size]
        graph = page.locator(".graph")
        assert 0.85 * float(graph.get_attribute("width")) - 1 <= graph.bounding_box()["width"]
        assert graph.bounding_box()["width"] <= frame["width"], "nothing is off to the side"
        assert page.locator(".scrolls").is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        texts = page.locator(".chart text").all()
        assert min(each.bounding_box()["height"] for each in texts) >= 9


def test_it_is_light_or_dark_as_the_reader_prefers(browser, relu_clip):
    def brightness(page, style):
        colour = page.evaluate(f"getComputedStyle(document.body).{style}")
        return sum(map(int, re.findall(r"\d+", colour))) / 3

    for scheme, sign in (("light", 1), ("dark", -1)):
        with opened(browser, relu_clip, color_scheme=scheme) as page:
            assert sign * (brightness(page, "backgroundColor") - brightness(page, "color")) > 180


def test_mermaid_draws_the_graph_with_names_as_text(browser, mermaid_script, hostile):
    def labels(source):
        svg = page.evaluate("async text => (await mermaid.render('g', text)).svg", source)
        page.evaluate("svg => document.body.innerHTML = svg", svg)
        assert page.locator("img, a, i, em, strong, math").count() == 0
        texts = page.locator("span.nodeLabel, span.edgeLabel").all_text_contents()
        return sorted(filter(None, texts))

    with contextlib.closing(browser.new_page(offline=True)) as page:
        page.add_script_tag(path=mermaid_script)
        report = (hostile.folder / "report.md").read_text(encoding="utf-8")
        assert len(labels(re.search(r"```mermaid\n(.*?)\n```", report, re.DOTALL)[1])) == 5
        assert page.locator(".node.wrong").count() == 2
        names = [printable(name) for name in (*HOSTILE, "- x", "style a:#1;", "a_b_c", "a\\nb")]
        boxes = tuple(Box("node", name, name, "") for name in names)
        arrows = tuple(Arrow(0, at, name) for at, name in enumerate(names))
        assert labels(mermaid(Diagram(boxes, arrows))) == sorted(2 * names)
