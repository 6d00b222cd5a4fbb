"""Flags, config keys, environment variables and Python signatures may be added, and never taken away."""

import inspect
import json
import shutil

import pytest
from compatibility.comparison import differences
from compatibility.surface import commands, surface
from compatibility.workspace import GOLDEN, SAMPLES

import magicc

RELEASED = json.loads((GOLDEN / "surface.json").read_text())


def promises(released):
    """Without the limits that may be lifted: a parameter may become optional, or repeatable."""
    if not isinstance(released, dict):
        return released
    limits = (("required", True), ("repeats", False))
    return {name: promises(value) for name, value in released.items() if (name, value) not in limits}


@pytest.mark.parametrize("part", RELEASED)
def test_all_that_was_released_is_there(part):
    assert differences(promises(RELEASED[part]), surface()[part]) == []


def test_nothing_new_is_required():
    for name, released in RELEASED["commands"].items():
        required = {flag for flag, facts in surface()["commands"][name].items() if facts["required"]}
        assert required <= released.keys(), name
    for name, released in RELEASED["python"].items():
        inspect.signature(getattr(magicc, name)).bind(*arguments_of(released))


def arguments_of(parameters):
    return [name for name, facts in parameters.items() if "place" in facts and "default" not in facts]


def test_an_error_has_its_fields():
    error = magicc.MagiccError("code", "message", context=["line"], hint="hint")
    assert isinstance(error, Exception)
    assert (error.code, error.message, error.location) == ("code", "message", None)
    assert (error.context, error.hint) == (("line",), "hint")


def test_version_and_help(runner):
    assert magicc.__version__ in runner.magicc("--version")[1]
    for line in ("-h", "--help", *(f"{name} -h" for name in commands() if name != "run")):
        assert runner.magicc(line)[0] == 0, line
    assert runner.magicc("warm --no-such-flag")[0] == 2


@pytest.mark.parametrize(
    "config", ["every_key.yaml", "command.yaml", "draft.yaml", "starter", "project", SAMPLES.parent / "config_1.yaml"]
)
def test_a_released_config_is_read_to_its_end(config, runner):
    # The last thing that is checked before torch would be imported.
    code, report = runner.report(f"inspect-guards '{config}' --first no_such_size=1")
    assert code == 2
    assert "no_such_size" in report["error"]["message"]


@pytest.mark.parametrize(
    ("variable", "store"),
    [("MAGICC_HOME", "bundles"), ("XDG_CACHE_HOME", "magicc/bundles"), ("HOME", ".cache/magicc/bundles")],
)
def test_the_default_store_follows(variable, store, runner, tmp_path):
    bundle = shutil.copytree(SAMPLES / "bundle", tmp_path / store / "sample")
    _, report = runner.report("cache ls", **{"MAGICC_HOME": None, "XDG_CACHE_HOME": None, variable: str(tmp_path)})
    assert [each["path"] for each in report["bundles"]] == [str(bundle)]


def test_github_actions_get_annotations_and_a_summary(runner, tmp_path):
    summary = tmp_path / "summary.md"
    github = {"GITHUB_STEP_SUMMARY": str(summary), "GITHUB_WORKSPACE": str(runner.folder.parent)}
    _, _, stderr = runner.magicc("inspect-guards mistaken.yaml", GITHUB_ACTIONS="true", **github)
    assert f"::error file={runner.folder.name}/mistaken.yaml,line=2" in stderr
    assert "devise" in summary.read_text()


def test_the_shell_completes_commands(runner):
    _, stdout, _ = runner.magicc("warm", _MAGICC_COMPLETE="bash_complete", COMP_WORDS="magicc val", COMP_CWORD="1")
    assert stdout.split() == ["plain,validate"]
