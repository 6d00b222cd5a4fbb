"""What a shell, JSON or a CI file would make of a value."""

import pytest

from magicc.config.dump import to_document
from magicc.errors import InputError

CONFIG = "inputs: [{shape: [2]}]\n"


@pytest.mark.parametrize(("text", "seconds"), [("15m", 900), ("90s", 90), ("1h30m", 5400), ("1.5 h", 5400), ("30", 30)])
def test_a_timeout_may_have_a_unit(project, text, seconds):
    assert project("", f"{CONFIG}timeout: {text}").timeout == seconds


@pytest.mark.parametrize("text", ["timeout: 15ms", "timeout: 0m", "timeout: Infinity"])
def test_a_timeout_that_is_no_duration_is_refused(project, text):
    with pytest.raises(InputError, match="timeout"):
        project("", CONFIG + text)


@pytest.mark.parametrize("word", ["Infinity", "-Infinity", "NaN"])
def test_a_number_that_is_not_finite_never_becomes_text(project, word):
    with pytest.raises(InputError, match="finite"):
        project("", f"{CONFIG}model_args: {{limit: {word}}}")
    config = project("", f"{CONFIG}model_args: {{limit: '{word}'}}\nenv: {{LIMIT: {word}}}")
    assert (config.model_args["limit"], config.env["LIMIT"]) == (word, word)


def test_the_home_folder_is_expanded_where_a_variable_is_set_and_not_where_it_is_stored(project, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    env = "env:\n  A: ~/hf\n  B: /lib:$HOME/lib:~/more\n  C: ${HOME}\n  D: a~b $HOMER $ORIGIN\n"
    config = project("", CONFIG + env)
    assert [*config.environ.values()] == [
        "/home/ada/hf",
        "/lib:/home/ada/lib:/home/ada/more",
        "/home/ada",
        config.env["D"],
    ]
    assert to_document(config)["env"]["A"] == "~/hf"
