"""`init --from` on a program with several regions, or with arguments that only it can build."""

import sys

import pytest
import torch
from recorded import call, record, region

from magicc.config.load import load_config
from magicc.record.folder import begin_recording
from magicc.starter.init import init_from


class StaticCache: ...


def test_each_region_with_graphs_of_its_own_is_drafted_beside_a_stub(tmp_path):
    log = record(tmp_path / "recording", [])
    for name in ("Block.forward", "Block.forward#2", "Single.forward", "decode"):
        for size in (3, 9):
            entry = log.begin(region(name=name), (torch.empty(size),), {})
            if "#" not in name:
                log.compiling(entry)
            log.end(entry, None)
    report = init_from(tmp_path / "draft", tmp_path / "recording")
    configs = [load_config(tmp_path / "draft" / place) for place in ("", "single-forward", "decode")]
    assert [config.model.region for config in configs] == ["Block.forward", "Single.forward", "decode"]
    assert {(tmp_path / config.folder / config.model.cwd).resolve() for config in configs} == {tmp_path}
    assert load_config(tmp_path / "draft/program").sizes == () and len(report.next) == 6


def test_a_region_that_takes_a_cache_gets_a_stub_with_no_size(tmp_path):
    record(tmp_path / "recording", [call(torch.empty(size), cache=StaticCache()) for size in (3, 9)])
    report = init_from(tmp_path, tmp_path / "recording")
    config = load_config(tmp_path)
    assert (str(config.model), config.sizes, report.drafted) == ("magicc_program.py:build", (), None)
    assert "StaticCache" in report.notes[0] and "3..9" in (tmp_path / "magicc.yaml").read_text()
    scope = {}
    exec((tmp_path / "magicc_program.py").read_text(), scope)
    with pytest.raises(NotImplementedError, match="fill in"):
        scope["build"]()


def test_a_draft_holds_no_path_of_the_recording_host(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setenv("CXX", "/opt/gcc/bin/g++")
    app = tmp_path / "app"
    begin_recording(tmp_path / "recording", [sys.executable, f"{app}/serve.py", f"--weights={tmp_path}/w.pt"], app)
    record(tmp_path / "recording", [call(torch.empty(3))])
    report = init_from(tmp_path / "draft", tmp_path / "recording")
    command = load_config(tmp_path / "draft").model
    assert (command.argv, command.cwd) == (("{python}", "serve.py", "--weights=../w.pt"), "../app")
    text = (tmp_path / "draft/magicc.yaml").read_text()
    assert str(tmp_path) not in text and "/opt" not in text and "CXX" in report.notes[-1]
