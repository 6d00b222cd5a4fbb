import json

import pytest
from bundle import synthetic

from magicc.cli import main


@pytest.fixture
def bundle(tmp_path):
    return synthetic.warm(tmp_path / "store" / "bundle")


@pytest.fixture
def cache(monkeypatch, capsys):
    """Run a `cache` subcommand in this process, for its exit code and its JSON, or else its text."""
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments, text=False):
        with pytest.raises(SystemExit) as stopped:
            main.main(["cache", *map(str, arguments), *([] if text else ["--json"])])
        printed = capsys.readouterr()
        return stopped.value.code, printed.out + printed.err if text else json.loads(printed.out)

    return run
