"""A recording saved by a release must open in every later one. Never edit the sample; add one for a new format."""

import shutil
from pathlib import Path

import pytest

from magicc.config.load import load_config
from magicc.config.records import ContextParallel, Size
from magicc.record.folder import finish_recording
from magicc.record.read import read_recording
from magicc.starter.init import init_from

# Two ranks under torchrun. In the fifth request rank 1 fails to compile, and rank 0 then loses its peer.
SAMPLE = Path(__file__).parents[1] / "samples" / "recording_1"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "recording")


def test_a_format_1_recording_opens_whole_and_gives_its_draft(tmp_path):
    recording = read_recording(SAMPLE)
    assert (recording.calls, recording.gaps, recording.head.exit_status) == ({"attend": 10}, [], 1)
    init_from(tmp_path, SAMPLE)
    config = load_config(tmp_path)
    assert (config.model.argv[1:], config.model.cwd, config.threads) == (("-u", "ulysses.py"), ".", 1)
    assert config.sizes == (Size("x_dim0", 6, 20),)
    assert config.context_parallel == ContextParallel((2,), ("x_dim0",), "contiguous", collectives=True)


def test_the_rank_that_lost_its_peer_gets_no_case(copy):
    [case] = finish_recording(copy, 1).cases
    assert (case.rank, case.calls) == (1, 3)
    assert case.requires[0] == "ulysses.py as it was during the run; it has changed since"


def test_it_reads_alike_with_other_line_ends_and_a_byte_order_mark(copy):
    for file in copy.rglob("*.json*"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    recording = read_recording(copy)
    assert (recording.calls, recording.gaps) == ({"attend": 10}, [])


def test_a_log_that_is_cut_anywhere_keeps_its_whole_lines_and_says_so(copy):
    other, file = sorted((copy / "logs").iterdir())
    other.unlink()
    content = file.read_bytes()
    for length in range(1, len(content), 97):
        file.write_bytes(cut := content[:length])
        recording = read_recording(copy)
        assert recording.calls.total() == sum(line[:1] + line[-1:] == b"[]" for line in cut.split(b"\n"))
        assert bool(recording.gaps) == (cut.rpartition(b"\n")[2] not in [b"", *content.split(b"\n")])


@pytest.mark.parametrize(
    "line", [b"[9, 1, 2]", b"[9, 77]", b'{"kind": "other"}', b"null", b"\xff", b"[" * 10**5], ids=len
)
def test_a_line_that_is_not_understood_is_counted(copy, line):
    with min((copy / "logs").iterdir()).open("ab") as log:
        log.write(line + b"\n")
    recording = read_recording(copy)
    assert (recording.calls, [gap[:9] for gap in recording.gaps]) == ({"attend": 10}, ["1 line of"])
