"""A bundle's settings are in force, or `load` says that they are not. One process loads all the bundles."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from kit import environment

from magicc.bundle.manifest import read_manifest, write_manifest
from magicc.config.load import load_config
from magicc.prove.warm import warm

MODEL = """
import os
import torch

WIDE = os.environ.get("WIDE_HEADS")

class Net(torch.nn.Module):
    def forward(self, x):
        return x.{}()

def build():
    return Net()
"""
CONFIG = "model: model.py:build\ndevice: cpu\nthreads: 1\nsizes: {n: 2..64}\ncompile: {backend: eager}\n"
TUNING = "TORCHINDUCTOR_COORDINATE_DESCENT_TUNING"
SERVICE = """
import importlib, json, os, sys, warnings
import magicc, torch
from torch._inductor import config

def load(name, model=None):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            served[name] = magicc.load(name, model)
            text = " ".join(str(each.message) for each in caught)
        except magicc.MagiccError as error:
            text = str(error)
    variables = sorted({"TORCHINDUCTOR_COORDINATE_DESCENT_TUNING", "TORCH_WARM_POOL"} & os.environ.keys())
    seen[name] = {"said": text, "variables": variables, "tuning": config.coordinate_descent_tuning}

def backend(graph, inputs):
    x = graph.graph.find_nodes(op="placeholder")[-1].meta["example_value"]
    shapes.append([isinstance(size, torch.SymInt) for size in x.shape])
    return graph

seen, served, shapes = {}, {}, []
first, second = (importlib.import_module(f"{name}.model") for name in ("first", "second"))
load("foreign")
load("damaged")
load("rows", first.build())
seen["threads"] = torch.get_num_threads()
load("columns", first.build())
load("other_file")
load("disagreeing")
with torch.compiler.set_stance(force_backend=backend):
    for call in (served["rows"], served["columns"], torch.compile(second.build())):
        torch.compiler.reset()
        call(torch.ones(5, 7))
print(json.dumps(seen | {"dynamic": shapes}))
"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory, options):
    folder = tmp_path_factory.mktemp("bundles")
    for package, method in (("first", "sin"), ("second", "cos")):
        (folder / package).mkdir()
        (folder / package / "model.py").write_text(MODEL.format(method))
        (folder / package / "magicc.yaml").write_text(CONFIG)
    shapes = {"rows": ("first", "[n, 7]"), "columns": ("first", "[5, n]"), "other_file": ("second", "[5, n]")}
    for name, (package, shape) in shapes.items():
        warm(load_config(folder / package, [f"inputs=[{{shape: {shape}}}]"]), folder / name, options)

    def edit(name, source, env, **host):
        manifest = read_manifest(folder / source)
        fingerprint = replace(manifest.fingerprint, environment=replace(manifest.fingerprint.environment, **host))
        if name != source:
            shutil.copytree(folder / source, folder / name)
        serving = replace(manifest.serving, env=env)
        write_manifest(folder / name, replace(manifest, fingerprint=fingerprint, serving=serving))

    for name in shapes:
        edit(name, name, {TUNING: "1", "WIDE_HEADS": "1", "LD_BIND_NOW": "1", "READ_LATER": "1"})
    edit("foreign", "rows", {TUNING: "1"}, torch="1.0")
    edit("damaged", "rows", {TUNING: "1"})
    edit("disagreeing", "rows", {TUNING: "0"})
    (folder / "damaged/traces.json").write_text("{}")
    model = folder / "first/model.py"
    model.write_bytes(model.read_bytes().replace(b"\n", b"\r\n"))
    command, env = [sys.executable, "-c", SERVICE], environment(OMP_NUM_THREADS=2)
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


@pytest.mark.parametrize(("name", "words"), [("foreign", "another environment"), ("damaged", "is damaged")])
def test_a_refused_bundle_leaves_nothing_set(seen, name, words):
    assert words in seen[name]["said"]
    assert (seen[name]["variables"], seen[name]["tuning"]) == ([], False)


def test_a_variable_takes_effect_after_inductor_is_imported_and_a_crlf_checkout_is_not_stale(seen):
    assert seen["rows"]["tuning"] and TUNING not in seen["rows"]["said"]


def test_a_variable_that_comes_too_late_is_named_with_its_reader(seen):
    said = seen["rows"]["said"]
    assert "WIDE_HEADS may not be in force, as first.model" in said and "LD_BIND_NOW may not be in force" in said
    assert "READ_LATER" not in said


def test_the_thread_count_does_not_override_the_operators_in_silence(seen):
    assert seen["threads"] == 1 and "in place of OMP_NUM_THREADS=2" in seen["rows"]["said"]


def test_bundles_that_disagree_on_a_variable_are_not_served_together(seen):
    assert f"{TUNING} is 0 in it and 1 in a bundle already loaded" in seen["disagreeing"]["said"]
    assert seen["disagreeing"]["tuning"]


def test_bundles_for_classes_of_one_name_keep_their_own_pins(seen):
    assert seen["dynamic"] == [[True, False], [False, True], [False, True]]
