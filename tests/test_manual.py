"""The manual against the code: generated parts are current, codes are explained, and links lead somewhere."""

import ast
import json
import re
import runpy
import typing

import pytest
from kit import ROOT

from magicc.explain.guards.assumptions import CODES
from magicc.prove.outcomes import _MEANINGS
from magicc.report.codes import explanations
from magicc.repro.case import FailureKind

PAGES = sorted((ROOT / "docs").rglob("*.md"))
ERRORS = ("MagiccError", "InputError", "DamageError", "CannotRunError")
CATEGORIES = {"InputError": "input", "DamageError": "damage", "CannotRunError": "machine", "MagiccError": "input"}


@pytest.fixture(scope="module")
def sources():
    return [file.read_text() for file in (ROOT / "magicc").rglob("*.py")]


def texts(node):
    """The strings that an expression can give."""
    if isinstance(node, ast.IfExp):
        return texts(node.body) | texts(node.orelse)
    return {node.value} if isinstance(node, ast.Constant) and isinstance(node.value, str) else set()


@pytest.fixture(scope="module")
def used(sources):
    """Each code that the source spells out, with the classes that it is given to."""
    found = {}
    for source in sources:
        for node in ast.walk(ast.parse(source)) if re.search(r"Finding\b|Error\(", source) else ():
            given = []
            if isinstance(node, ast.Call):
                name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
                if name in ("Finding", *ERRORS):
                    given = [(name, each) for each in node.args[:1]]
                if name in ("Finding", "replace"):
                    given += [("Finding", each.value) for each in node.keywords if each.arg == "code"]
            elif isinstance(node, ast.Assign) and "Finding(" in source:
                target, value = node.targets[0], node.value
                if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                    target, value = target.elts[0], value.elts[0]
                given = [("Finding", value)] if getattr(target, "id", None) == "code" else []
            for name, value in given:
                for code in texts(value):
                    found.setdefault(code, set()).add(name)
    return found


def test_every_finding_is_explained(used):
    codes = {code for code, classes in used.items() if "Finding" in classes}
    codes |= {*CODES, *(meaning[0] for meaning in _MEANINGS.values())}
    codes |= set(typing.get_args(FailureKind))
    assert {"time-budget", "graph-budget", "data-dependent", "too-slow"} <= codes
    assert codes - explanations("findings").keys() == set(), "add them to magicc/report/codes.yaml"


def test_every_error_is_explained_under_its_exit_code(used):
    errors = {code: {CATEGORIES[each] for each in classes - {"Finding"}} for code, classes in used.items()}
    errors = {code: categories for code, categories in errors.items() if categories}
    assert errors.keys() == explanations("errors").keys(), "mend magicc/report/codes.yaml"
    assert [code for code, entry in explanations("errors").items() if entry.category not in errors[code]] == []


def test_no_finding_is_explained_that_is_gone(sources):
    source = "".join(sources)
    assert [code for code in explanations("findings") if f'"{code}"' not in source] == []


def test_the_generated_parts_are_current_and_hold_every_code():
    regenerated = runpy.run_path(ROOT / "tools/reference.py")["regenerated"]
    assert [page.name for page in PAGES if regenerated(page.read_text()) != page.read_text()] == [], "make reference"
    for kind in ("findings", "errors"):
        page = (ROOT / f"docs/reference/{kind}.md").read_text()
        assert [code for code in explanations(kind) if f"\n| `{code}` |" not in page] == []


def test_the_chart_is_of_the_committed_figures():
    chart = runpy.run_path(ROOT / "tools/chart.py")
    assert chart["drawn"](json.loads(chart["FIGURES"].read_text())) == chart["CHART"].read_text(), "make reference"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES if f"({page.relative_to(ROOT)})" not in readme] == []


def test_nothing_says_to_install_magicc_by_name(sources):
    """It is not published, and the package of that name is someone else's."""
    everything = "\n".join([*sources, *(page.read_text() for page in [ROOT / "README.md", *PAGES])])
    assert re.findall(r"pip install ['\"]?magicc(?:-torch)?(?![\w/-]).*", everything) == []


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *PAGES]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.+)", file.read_text(), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, f"{page.name}: {target}#{anchor}"
