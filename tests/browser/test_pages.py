"""The load tester's pages in a real browser."""

import re

import numpy as np
import programs
import pytest

NAME = "<img src=x onerror=alert(1)><script>alert(2)<!-- &amp; \"'"

FACTS = """({
  tags: [...new Set([...document.querySelectorAll("*")].map(each => each.localName))],
  text: document.body.innerText,
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  plots: Object.fromEntries([...document.querySelectorAll("svg")].map(plot => [
    plot.ariaLabel, [...plot.querySelectorAll("path")].map(line => line.getTotalLength())])),
})"""


@pytest.fixture(scope="module")
def look(browser):
    """Opens a page in a window of some width, and returns FACTS."""
    return lambda page, width: browser.open(page.as_uri(), width).value_of(FACTS)


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    np.save(folder / f"{NAME}.npy", np.zeros((512, 512)))
    search = ["--source", NAME, "--window", 64, "--search", "--max-p99", "50ms", "--duration", 1]
    with programs.Server("--data", folder, "--metrics-listen", "127.0.0.1:0") as server:
        done = server.command("load", *search, "--json", "--html", folder / "search.html")
        assert done.returncode == 0, done.stderr
        (folder / NAME).write_text(done.stdout)
        server.command("compare", NAME, NAME, "--html", "both.html", cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("width", [400, 1300])
@pytest.mark.parametrize("page", ["search.html", "both.html"])
def test_markup_stays_text_and_the_page_fits(look, pages, page, width):
    facts = look(pages / page, width)
    assert NAME in facts["text"] and not {"img", "script"} & set(facts["tags"])
    assert facts["overflow"] == 0


def test_a_search_is_plotted_and_ends_in_its_sentence(look, pages):
    facts = look(pages / "search.html", 1300)
    lengths = facts["plots"]["Latency by rate, ms"]
    assert len(lengths) == 3 and min(lengths) > 20
    sentence = r"This server holds (at least )?\d+ requests a second within a p99 of 50.0 ms.*\."
    assert re.fullmatch(sentence, facts["text"].strip().splitlines()[-1])


def test_both_runs_are_plotted(look, pages):
    plots = look(pages / "both.html", 1300)["plots"]
    assert len(plots) == 2 and all(len(lines) == 2 and min(lines) > 20 for lines in plots.values())
