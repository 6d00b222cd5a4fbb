"""Bundles that are not served, or whose guards are dropped, and faults of magicc's own."""

import shutil
from dataclasses import replace

import pytest

from magicc.bundle.manifest import read_manifest, write_manifest

OPENING = "import torch; from model import Block; torch.set_grad_enabled(False)\n"


def test_a_bundle_of_another_torch_is_not_served_and_is_the_reason_for_the_miss(run, copy, tmp_path):
    manifest = read_manifest(copy)
    environment = replace(manifest.fingerprint.environment, torch="1.0", python="3.0")
    write_manifest(copy, replace(manifest, fingerprint=replace(manifest.fingerprint, environment=environment)))
    program = OPENING + "print(torch.compile(Block())(torch.ones(5, 4)).sum().item())"
    seen = run("--bundle", copy, python=["-c", program], TORCHINDUCTOR_CACHE_DIR=tmp_path / "usual")
    assert (seen.status, seen.stdout, seen.report["ok"], seen.report["hits"]) == (0, "40.0\n", False, 0)
    (miss,) = seen.report["misses"]
    assert miss["reason"] == "version"
    assert "here and 3.0 in the bundle; torch is" in miss["because"]
    assert "error[foreign-bundle]: the bundle is not served" in seen.stderr


def test_a_damaged_bundle_fails_strict_even_if_nothing_compiles(run, copy):
    (wrapper,) = copy.glob("cache/*/c*.py")
    wrapper.write_bytes(wrapper.read_bytes().replace(b"mm(", b"MM("))
    program = OPENING + "torch.compile(Block(), backend='eager')(torch.ones(5, 4))"
    seen = run("--bundle", copy, "--strict", python=["-c", program])
    assert (seen.status, seen.report["status"]) == (1, 0)
    assert f"{wrapper.name} has changed" in seen.findings("damaged-bundle")[0]["because"]
    assert not seen.findings("unused-bundle")


PROGRAM = f"""{OPENING}
import sys
print("dynamo", "torch._dynamo" in sys.modules)
from torch.fx.experimental import _config
print("pinned", _config.use_duck_shape)
_config.use_duck_shape = True
torch.set_num_threads(2)

import magicc.dynamo.structured_log
magicc.dynamo.structured_log._values_read = None

block = torch.compile(Block(), backend="eager")
for rows in (70, 5, 80):
    block(torch.ones(rows, 4))
print("changed", _config.use_duck_shape, torch.get_num_threads())
"""


@pytest.fixture(scope="module")
def dropped(run, bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dropped")
    copy, manifest = shutil.copytree(bundle, folder / "bundle"), read_manifest(bundle)
    write_manifest(copy, replace(manifest, config=manifest.config | {"guards": "dropped"}))
    return run("--bundle", copy, "--record", folder / "traffic", python=["-c", PROGRAM])


def test_a_first_request_is_checked_against_the_graph_that_the_bundle_has(dropped):
    (finding,) = dropped.findings("violated-assumption")
    assert finding["message"] == "the graph of Block.forward assumes x.shape[0] <= 64"
    assert finding["because"] == "x.shape[0] is 70 in call 1 of Block.forward"


def test_pins_hold_from_the_start_and_the_programs_changes_stand(dropped):
    assert dropped.stdout == "dynamo False\npinned False\nchanged True 2\n"


def test_a_fault_in_the_hook_is_reported_and_the_job_goes_on(dropped):
    assert "not callable" in dropped.findings("hook-fault")[0]["because"]
    assert (dropped.status, dropped.report["ok"]) == (0, False)


def test_a_program_that_takes_nothing_from_the_bundle_is_not_clean(dropped):
    (finding,) = dropped.findings("unused-bundle")
    assert finding["because"] == "the program's backend is eager, and the bundle is Inductor's"


def test_calls_are_recorded(dropped):
    (region,) = dropped.report["recording"]["regions"]
    assert (region["name"], region["calls"]) == ("Block.forward", 3)
    assert "magicc init --from" in dropped.stderr
