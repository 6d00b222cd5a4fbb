"""`magicc explain` and the `cache` commands on what a job left behind, when no magicc watched it."""

import gzip
import io
import json
import os
import pickle
import random
import re
import shutil
import subprocess
import sys
import tracemalloc
import zlib
from base64 import b64encode
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner
from kit import ROOT, environment, magicc
from rich.console import Console

from magicc.cli import main
from magicc.explain.logs import reader
from magicc.explain.logs.explain import explain
from magicc.explain.logs.terminal import show_explanation
from magicc.report.page import timeline


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Two jobs with a cache each. Their logs also pass for two ranks of one."""
    folder = tmp_path_factory.mktemp("jobs")
    for name, words in {"first": [], "second": ["rank=1", "rows=6", "unfused=1"]}.items():
        env = environment(TORCH_TRACE=folder / "logs" / name, TORCHINDUCTOR_CACHE_DIR=folder / f"{name}-cache")
        program = Path(__file__).with_name("programs") / "job.py"
        subprocess.run([sys.executable, program, *words, f"save={folder / name}.bin"], env=env, check=True)
    return folder


@pytest.fixture(scope="module")
def log(jobs):
    (file,) = (jobs / "logs/second").iterdir()
    return file


def command(*words):
    with mock.patch("signal.signal"):  # a command's handlers must not stay in pytest's process
        done = CliRunner().invoke(main, [*map(str, words), "--json"], catch_exceptions=False)
    return done.exit_code, json.loads(done.stdout)


def causes(report):
    return sorted((cause.code, cause.because) for cause in report.causes)


def test_two_logs_say_why_the_second_compiled(jobs):
    report = explain(jobs / "logs/first", jobs / "logs/second", strict=False)
    assert {miss.frame: (miss.reason, miss.because) for miss in report.misses if not miss.changed} == {
        "project": ("size", "x.shape[0] is 6 here and 4 in the first log"),
        "tuned": ("setting", "torch._inductor.config.epilogue_fusion is False here and True in the first log"),
        "unchanged": ("not-kept", "the same key is in the first log, so that job's cache did not reach this one"),
    }
    assert report.differences == (
        "project needed `x: float32[4, 4] on cpu` and now needs `x: float32[6, 4] on cpu`",
        "labelled had 1 trace and now has 2",
    )


def test_ranks_share_their_causes_and_one_that_compiles_alone_is_named(jobs):
    report = explain(jobs / "logs", None, strict=False)
    assert sorted((cause.code, cause.ranks) for cause in report.causes) == [("guard", (1,)), ("not-on-disk", (0, 1))]
    assert [finding.message for finding in report.findings] == ["rank 1 compiled labelled while rank 0 did not"]


def test_ranks_that_number_their_frames_differently_are_not_uneven(log, tmp_path):
    (tmp_path / "1.log").write_bytes(text := log.read_bytes())
    (tmp_path / "0.log").write_bytes(
        text.replace(b'"rank": 1', b'"rank": 0').replace(b'"frame_id": ', b'"frame_id": 1')
    )
    report = explain(tmp_path, None, strict=False)
    assert ({cause.ranks for cause in report.causes}, report.findings) == ({(0, 1)}, ())


def test_an_uneven_compile_fits_eight_lines(jobs):
    out = Console(file=io.StringIO(), force_terminal=True, color_system=None, width=70)
    show_explanation(out, explain(jobs / "logs", None, strict=False))
    block = out.file.getvalue().partition("warning[uneven-compile]")[2].partition("\ncompiled")[0]
    assert 4 <= len(block.splitlines()) <= 8


@pytest.mark.parametrize(
    ("ids", "codes"), [(b"", []), (b'"frame_id": 9, "frame_compile_id": 0, ', ["damaged-log"])], ids=["no id", "no end"]
)
def test_a_miss_outside_any_trace_is_counted(log, tmp_path, ids, codes):
    text = log.read_bytes()
    miss = re.search(rb'(?m)^V.*"fx_graph_cache_miss".*\n(\t.*\n)+', text)[0]
    (tmp_path / "more.log").write_bytes(text + re.sub(rb'"frame_id": \d+, "frame_compile_id": \d+, ', ids, miss))
    before, after = (explain(each, None, strict=False) for each in (log, tmp_path))
    assert after.counts.graph_compiles == before.counts.graph_compiles + 1
    assert [finding.code for finding in after.findings] == codes


def test_it_needs_no_torch_and_text_stays_text(log, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError")
    done = magicc(
        "explain", log, "--html", tmp_path / "page.html", PYTHONPATH=os.pathsep.join([str(tmp_path), str(ROOT)])
    )
    page = (tmp_path / "page.html").read_text()
    assert (done.returncode, "label was 'plain'" in done.stdout, "\x1b" in done.stdout) == (0, True, False)
    assert "&lt;script&gt;alert(1)" in page and "<script" not in page
    assert (
        page.index("<h2>Causes")
        < page.index("<h2>Timeline")
        < page.index("<h2>Frames")
        < page.index("x @ x @ x</span>")
    )


def test_the_page_counts_the_compiles_that_it_does_not_draw(log, tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_BARS", 0)
    _, report = command("explain", log, "--html", tmp_path / "page.html")
    assert f"{len(report['compiles'])} later compiles" in (tmp_path / "page.html").read_text()


def test_strict_fails_for_a_compile(log):
    assert [command("explain", log, *flags)[0] for flags in ([], ["--strict"])] == [0, 1]


def test_a_gzip_file_and_small_chunks_change_nothing(log, tmp_path, monkeypatch):
    whole = explain(log, None, strict=False)
    (tmp_path / "trace.log.gz").write_bytes(gzip.compress(log.read_bytes()))
    monkeypatch.setattr(reader, "_CHUNK", 37)
    again = explain(tmp_path, None, strict=False)
    assert (causes(again), again.findings) == (causes(whole), ())


def test_a_log_that_is_cut_off_gives_what_it_holds(log, tmp_path):
    text = log.read_bytes()
    (tmp_path / "cut.log").write_bytes(text[: text.rindex(b"TREE_GUARD_MANAGER")])
    code, report = command("explain", tmp_path / "cut.log")
    (finding,) = report["findings"]
    assert (code, finding["code"]) == (1, "damaged-log")
    assert "the compile of labelled (3/1) has no end" in finding["because"]
    assert [miss["because"][:17] for miss in report["misses"] if miss["changed"]] == ["label was 'plain'"]


def test_a_log_that_starts_with_a_later_entry_is_not_clean(log, tmp_path):
    text = log.read_bytes()
    (tmp_path / "tail.log").write_bytes(text[text.rindex(b"\n", 0, text.rindex(b'{"dynamo_start"')) + 1 :])
    (finding,) = explain(tmp_path, None, strict=False).findings
    assert (finding.severity, "lacks the first compiles" in finding.message) == ("error", True)
    shutil.copy(log, tmp_path / "parent.log")
    assert [each.severity for each in explain(tmp_path, None, strict=False).findings] == ["warning"]


@pytest.mark.parametrize("seed", range(20))
def test_a_damaged_log_is_said_to_be_so(log, tmp_path, seed):
    text, choose = bytearray(log.read_bytes()), random.Random(seed)
    for _ in range(300):
        text[choose.randrange(1000, len(text))] = choose.choice(b'\n\t"{}[]09x\xff\0')
    (tmp_path / "damaged.log").write_bytes(text)
    assert "damaged-log" in [finding.code for finding in explain(tmp_path, None, strict=False).findings]


def test_a_huge_entry_is_not_held(log, tmp_path, monkeypatch):
    with (tmp_path / "huge.log").open("wb") as huge:
        huge.write(b'V0101 00:00:00.000000 1 torch/x.py:1] {"inductor_output_code": {}}\n')
        huge.writelines([b"\t" + b"x" * 2**20 + b"\n"] * 64)
        huge.write(log.read_bytes())
    monkeypatch.setattr(reader, "MAX_ENTRY_BYTES", 2**20)
    tracemalloc.start()
    report, peak = explain(tmp_path, None, strict=False), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (report.counts.traces, peak < 40 * 2**20) == (5, True)


def test_the_released_recording_gives_its_calls_and_says_what_it_lacks():
    (head,) = sorted((ROOT / "tests/samples").rglob("recording.json"))[:1]
    code, report = command("explain", head.parent)
    assert (code, bool(report["calls"]), "only the calls" in report["unknown"][0]) == (0, True, True)
    assert command("explain", head.parent, "--strict")[0] == 1


def test_a_file_of_the_wrong_kind_is_named(jobs, log, tmp_path):
    (tmp_path / "text.log").write_text("V1227 09:54:18.267000 61 torch/_dynamo/guards.py:1] [0/1] [__recompiles] x\n")
    (tmp_path / "model.py").write_text("import torch\n\nclass Net:\n    pass\n")
    for words, named in [
        (["plan", log], "a TORCH_TRACE log"),
        (["inspect-guards", jobs / "first.bin"], "a Mega-Cache file"),
        (["plan", tmp_path / "model.py"], "Python source"),
        (["validate", jobs / "first.bin"], "a Mega-Cache file"),
        (["repro", log], "a TORCH_TRACE log"),
        (["cache", "ls", log], "a TORCH_TRACE log"),
        (["explain", jobs / "first.bin"], "a Mega-Cache file"),
        (["explain", tmp_path / "text.log"], "as TORCH_LOGS prints"),
    ]:
        code, report = command(*words)
        assert (code, named in report["error"]["message"]) == (2, True), report


def test_a_mega_cache_file_has_the_graphs_of_its_folder(jobs):
    code, listed = command("cache", "ls", jobs / "first.bin")
    assert (code, listed["path"], len(listed["graphs"])) == (0, str(jobs / "first.bin"), 3)
    assert "magicc-mega" not in json.dumps(command("cache", "show", jobs / "first.bin"))
    assert command("cache", "verify", jobs / "first.bin")[0] == 0
    assert command("cache", "diff", jobs / "first.bin", jobs / "first-cache")[1]["shared"] == 3
    code, report = command("cache", "diff", jobs / "first.bin", jobs / "second.bin")
    assert (code, report["shared"]) == (1, 1)
    assert "inductor_config[epilogue_fusion]" in [each["subject"] for each in report["differences"]]


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:-9] + b"?" + data[-8:]])
def test_a_damaged_mega_cache_file(jobs, tmp_path, damage):
    (tmp_path / "mega").write_bytes(damage((jobs / "first.bin").read_bytes()))
    code, report = command("cache", "verify", tmp_path / "mega")
    assert (code, [finding["code"] for finding in report["findings"]]) == (1, ["damaged"])


def test_nothing_in_a_mega_cache_file_runs_or_leaves_its_folder(tmp_path):
    class Copies:
        def __reduce__(self):
            return shutil.copy, (__file__, str(tmp_path / "ran"))

    def sized(data):
        return len(data).to_bytes(8) + data

    artifacts = [sized(b64encode(key.encode())) + sized(pickle.dumps(Copies())) for key in ("fabc", f"{tmp_path}/out")]
    body = (1).to_bytes(8) + sized(b64encode(b"inductor")) + (2).to_bytes(8) + b"".join(artifacts)
    (tmp_path / "mega").write_bytes(zlib.crc32(body).to_bytes(4) + body)
    assert command("cache", "show", tmp_path / "mega")[0] == 1
    assert [file.name for file in tmp_path.iterdir()] == ["mega"]
