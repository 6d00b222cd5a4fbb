"""A quick part of `make sweep`: a bfloat16 model from transformers and one from diffusers, start to end."""

import subprocess
import sys

from kit import CONFIGS, environment


def sweep(tmp_path, *arguments):
    command = [sys.executable, CONFIGS / "sweep/run.py", "--out", tmp_path, "--set=device=cpu", *arguments]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=1500)
    assert done.returncode == 0, done.stderr
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines()[2:]]


def test_llama_is_proved_exported_and_matches_eager_with_no_tolerance(tmp_path):
    ((_, graphs, evidence, packages, _, built, _),) = sweep(tmp_path, "llama", "--set=sizes.length=2..24")
    assert (evidence, built) == ("proved", "0") and int(graphs) >= 1 and int(packages) >= 1


def test_wan_is_proved(tmp_path):
    ((_, _, evidence, *_),) = sweep(tmp_path, "wan", "--plan", "--set=compile.backend=eager")
    assert evidence == "proved"
