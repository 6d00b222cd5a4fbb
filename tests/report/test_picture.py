import itertools
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape
from pathlib import Path

import pytest

from magicc.config.records import Size
from magicc.report.page.drawing import blocks
from magicc.report.page.slices import EXCLUDED, HOLE, Slicer, size_axis
from magicc.report.records import Check, ValidateReport

TYPED = "<script>[red].py"
# Run by a page around the reports, since they allow no script of their own.
MEASURE = """
<body><script>
const pages = PAGES, seen = [];
for (const [at, html] of pages.entries()) {
  const frame = Object.assign(document.createElement("iframe"), {srcdoc: html, width: 1200, height: 900});
  frame.onload = () => {
    const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
    seen[at] = {
      text: page.body.innerText,
      active: all("script, link, img, [src]").length,
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      squares: Object.fromEntries(all("figure rect").map(each => {
        const box = each.getBoundingClientRect();
        return [each.textContent, Math.min(box.width, box.height)];
      })),
      witnesses: all("a.witness").map(each => page.querySelector(each.getAttribute("href")).innerText),
    };
    document.title = JSON.stringify(seen);
  };
  document.body.append(frame);
}
</script>
"""


def classes(*names, placement=()):
    """A cell for each way in which the sizes can be 0, 1 or more."""
    return [
        (
            dict(zip(names, values, strict=True)) | dict(placement),
            " and ".join(
                f"{name} {'>= 2' if value > 1 else f'== {value}'}" for name, value in zip(names, values, strict=True)
            ),
        )
        for values in itertools.product((50, 1, 0), repeat=len(names))
    ]


def slices(made, *marked):
    return Slicer(made.declared, made.cells).slices(marked)


def test_both_sides_of_a_bound_and_the_smallest_sizes_are_shown(report):
    (cut,) = slices(report(cells=[({"n": 8}, "n >= 2 and n <= 700")], where=("n != 5",)))
    served = {tick["n"]: cell for tick, cell in zip(cut.across.ticks, cut.rows[0], strict=True)}
    assert [served[n] for n in (0, 1, 2, 5, 700, 701, 100_000)] == [HOLE, HOLE, 0, EXCLUDED, 0, HOLE, HOLE]


@pytest.mark.parametrize(
    "size",
    [
        Size("n", 0, 2**62),
        Size("n", 1000, 1100),
        Size("n", 8, 80_000, 8),
        Size("n", 1, 297, listed=(*range(1, 300, 4),)),
    ],
)
def test_an_axis_has_a_few_declared_values_and_both_ends(size):
    values = [tick["n"] for tick in size_axis(size, ["n > 1001"], []).ticks]
    assert 9 <= len(values) <= 50
    assert (values[0], values[-1]) == (size.low, size.high)
    assert all(value in size.values for value in values)


def test_every_graph_and_witness_of_a_parallel_range_is_in_some_slice(report):
    cells = classes("a", "b", "c", placement={"cp": 1, "rank": 0})
    witness = {"a": 777, "b": 3, "c": 12, "cp": 4, "rank": 3}
    cuts = slices(report(sizes=("a", "b", "c"), ranks=(1, 4), cells=cells), witness)
    assert set().union(*(cut.shown for cut in cuts)) == set(range(27))
    cut = next(cut for cut in cuts if cut.position(witness))
    column, row = cut.position(witness)
    # The last rank has the end of the sequence, so some of each.
    assert cells[cut.rows[row][column]][1] == "a >= 2 and b >= 2 and c >= 2"
    for cut in cuts:
        drawn = {
            (block.column + across, block.row + up): block.cell
            for block in blocks(cut.rows)
            for across, up in itertools.product(range(block.columns), range(block.rows))
        }
        assert drawn == {(x, y): cell for y, row in enumerate(cut.rows) for x, cell in enumerate(row)}


def test_a_graph_within_another_is_not_hidden(report):
    (cut,) = slices(report(sizes=("a", "b"), cells=[({"a": 3, "b": 5}, "a >= 0"), ({"a": 4, "b": 4}, "a == b")]))
    assert (cut.rows[4][4], cut.rows[4][5]) == (1, 0)


def test_a_range_of_one_request_or_without_a_graph_has_a_picture(publish, report, finding):
    assert "the only request" in publish(report(sizes=(), cells=[({}, "True")])).html
    assert "hole: n 0 to 100000" in publish(report(finding, cells=[])).html


def test_a_validated_range_shows_its_slices_and_requests(publish, report, finding):
    cells = [
        *classes("a", "b", "c", placement={"cp": 1, "rank": 0}),
        ({"a": 5, "b": 5, "c": 5, "cp": 1, "rank": 0}, "a < 0"),
    ]
    found = [replace(finding, witness=cells[0][0] | {"a": a}, fix="pass `<a>`") for a in (1, 2, 777)]
    made = report(
        *found, sizes=("a", "b", "c"), ranks=(1, 4), cells=cells, where=("a != 3",), modes=("inference", "train")
    )
    checks = tuple(Check(cells[0][0], "inference", "a corner", "up", status) for status in ("hit", "hit", "miss"))
    shared = {name: getattr(made, name) for name in ("findings", "coverage", "declared", "cells")}
    html = publish(ValidateReport(command="validate", bundle="b", checks=checks, **shared), show=lambda *_: None).html
    for words in ("in train mode", "2 hit, 1 miss", "outside the declared range", "</b> at ", "(not in these cuts)"):
        assert words in html
    assert "<dd>pass <code>&lt;a&gt;</code></dd>" in html


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_in_a_browser(publish, report, finding, tmp_path):
    Path(TYPED).touch()
    finding = replace(finding, location=replace(finding.location, file=TYPED))
    placed = {"cp": 1, "rank": 0}
    made = [
        report(finding),
        report(replace(finding, witness={"a": 0, "b": 0}), sizes=("a", "b"), cells=classes("a", "b")[:-1]),
        report(
            replace(finding, witness={"n": 3, "cp": 4, "rank": 3}),
            ranks=(1, 4),
            cells=classes("n", placement=placed)[:2],
        ),
    ]
    pages = [publish(replace(each, declared=replace(each.declared, model=f"{TYPED}:build"))).html for each in made]
    (tmp_path / "frames.html").write_text(MEASURE.replace("PAGES", json.dumps(pages).replace("<", "\\u003c")))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    done = subprocess.run([*command, (tmp_path / "frames.html").as_uri()], capture_output=True, text=True, timeout=300)
    seen = json.loads(unescape(re.search("<title>(.*?)</title>", done.stdout)[1]))
    thin = ["hole: n 0 to 1", "graph 5: a 1; b 1", "graph 2: n 1; rank 0 of 1"]
    for page, region in zip(seen, thin, strict=True):
        assert f"{TYPED}:build" in page["text"]
        assert f"{TYPED}:17" in page["text"]
        assert (page["active"], page["overflow"]) == (0, 0)
        assert region in page["squares"]
        assert min(page["squares"].values()) >= 10
        assert "error[zero-one]" in page["witnesses"][0]
