"""Each kind of guard fails once. `run` and `explain` must name it alike, and the fix that they give must work."""

import io
import re

import pytest
from kit import ROOT
from rich.console import Console

from magicc.codec import decode
from magicc.explain.compiles.fixes import FIXES
from magicc.explain.compiles.records import CauseSummary
from magicc.explain.compiles.terminal import show_cause

# The kind, the expression, and its value then and now.
EXPECTED = {
    "layer_index": ("layer-index", "self.layer_idx", "0", "1"),
    "cache_for_each_layer": ("layer-index", "self.layer_idx", "0", "1"),
    "longer_cache": ("growing-cache", "kv_cache.shape[0]", "2", "3"),
    "step_counter": ("counter", "self.steps", "0", "1"),
    "global_number": ("counter", "STEP", "0", "1"),
    "int_argument": ("int", "position", "3", "4"),
    "loop_count": ("pinned-int", "steps", "3", "4"),
    "moving_float": ("float", "group['lr']", "0.1", "0.05"),
    "cycled_momentum": ("momentum", "optimizer.param_groups[0]['momentum']", "0.95"),
    "tensor_replaced": ("tensor-replaced", "group['lr']", "a Tensor", "a number"),
    "break_result": ("break-result",),
    "string": ("string", "request_id", "'a1'", "'b2'"),
    "closure": ("string", "scale", "'a'", "'bb'"),
    "adapter": ("adapter", "self.active", "'ink'", "'oil'"),
    "flag": ("flag", "negate", "True", "False"),
    "training": ("training", "self.training", "True", "False"),
    "constant": ("value", "dtype", "torch.float16", "torch.float64"),
    "optional": ("optional", "mask", "None", "a Tensor"),
    "tensor_then_none": ("optional", "mask", "a Tensor", "None"),
    "container_type": ("type", "parts", "a list", "a tuple"),
    "new_class": ("new-class", "options", "Options", "Options"),
    "function_argument": ("function", "activation"),
    "enum_member": ("object", "mode"),
    "freed_object": ("object", "library"),
    "list_length": ("length", "len(parts)", "2", "3"),
    "growing_cache": ("length", "len(cache)", "2", "3"),
    "dict_keys": ("keys", "key 0 of batch", "'ids'", "'mask'"),
    "missing_key": ("keys", "'bias' in batch", "True", "False"),
    "set_member": ("keys", "'first' in seen"),
    "lazy_attribute": ("attribute", "self.table", "absent", "present"),
    "iterator": ("iterator", "steps"),
    "hook": ("hook", "the hooks of self.inner"),
    "backend": ("backend", "the backend"),
    "size": ("size", "x.shape[0]", "2", "3"),
    "static_size": ("static-size", "x.shape[0]", "2", "3"),
    "loop_over_rows": ("pinned-size", "x.shape[0]", "2", "3"),
    "size_one": ("size-one", "x.shape[0]", "5", "1"),
    "size_branch": ("size-branch", "x.shape[0]", "5", "20"),
    "equal_sizes": ("equal-sizes", "y.shape[0]", "4", "6"),
    "parameter_size": ("parameter-size", "self.gain.shape[0]", "4", "6"),
    "rank": ("rank", "x.ndim", "2", "1"),
    "stride": ("stride", "x.stride(0)", "4", "1"),
    "dtype": ("dtype", "x.dtype", "float32", "float64"),
    "device": ("device", "x.device", "meta", "cpu"),
    "requires_grad": ("requires-grad", "hidden.requires_grad", "False", "True"),
    "inference_tensor": ("inference-tensor", "x", "an ordinary tensor", "an inference tensor"),
    "parameter_or_tensor": ("tensor-type", "weight", "a Parameter", "a Tensor"),
    "marked": ("marked", "the marked dimensions"),
    "same_tensor": ("same-tensor", "key and query"),
    "no_longer_same": ("same-tensor", "key and query"),
    "grad_mode": ("grad-mode", "grad mode", "on", "off"),
    "autocast": ("autocast", "autocast", "off", "bfloat16"),
    "threads": ("threads", "the thread count"),
    "default_dtype": ("default-dtype", "the default dtype", "float32", "float64"),
    "deterministic": ("setting", "deterministic_algorithms", "off", "on"),
    "default_device": ("mode",),
    "forward_ad": ("mode", "the level of forward-mode AD"),
    "frozen": ("frozen", "gain.requires_grad", "True", "False"),
    "dropout_rate": ("value", "drop.p", "0.1", "0.2"),
    "int_then_float": ("type", "scale", "2", "2.5"),
    "reset": ("new-code",),
}
READINGS = {
    "decode_step": [("decode-step", "ids.shape[1]", "5", "1")],
    "misleading_names": [
        ("string", "policy.exploration", "'greedy'", "'soft'"),
        ("flag", "policy.use_hooks", "False", "True"),
        ("attribute", "policy.noise", "not set on the instance", "'white'"),
    ],
    "odd_values": [("string", "text", '"it\'s  # x.shape[0]"', "'b'"), ("float", "limit", "nan", "1.0")],
    "one_size_with_three_causes": [
        ("size", "batch['obs/rgb'].shape[0]", "3", "4"),
        ("size-one", "batch['obs/rgb'].shape[0]", "4", "1"),
        ("size-branch", "batch['obs/rgb'].shape[0]", "4", "12"),
    ],
    "back_to_the_first_layout": [("stride", "x.stride(0)", "4", "1"), ("flag", "negate", "False", "True")],
}


@pytest.fixture(scope="module")
def broken(watch):
    return watch("recompiles.py", "broken")


@pytest.mark.parametrize("view", ["run", "log"])
@pytest.mark.parametrize("case", EXPECTED)
def test_what_changed(broken, case, view):
    (cause,) = [each for each in broken.of(case, "causes", view) if each["code"] != "graph-break"]
    changed = tuple(cause["changed"][field] for field in ("kind", "expression", "was", "now"))
    assert changed[: len(EXPECTED[case])] == EXPECTED[case]


@pytest.mark.parametrize("view", ["run", "log"])
@pytest.mark.parametrize("case", READINGS)
def test_guards_that_are_easily_misread(broken, case, view):
    causes = sorted(broken.of(case, "causes", view), key=lambda cause: cause["id"])
    changes = [tuple(each["changed"][field] for field in ("kind", "expression", "was", "now")) for each in causes]
    assert changes == READINGS[case]


def test_every_fix_leaves_one_trace(watch):
    fixed = watch("recompiles.py", "fixed").views["run"]
    assert [cause["message"] for cause in fixed["causes"]] == []
    assert fixed["counts"]["traces"] == len(EXPECTED)


def test_every_kind_has_a_case():
    assert FIXES.keys() - {expected[0] for expected in EXPECTED.values()} == {"decode-step", "gpu-index", "unknown"}


def test_the_manual_lists_every_kind():
    table = (ROOT / "docs/guides/explain.md").read_text().partition("| `changed.kind` |")[2].partition("\n\n")[0]
    cells = " ".join(row.split("|")[1] for row in table.splitlines()[2:])
    assert sorted(re.findall(r"`([\w-]+)`", cells)) == sorted(FIXES)


def test_the_line_is_the_one_that_read_the_value(broken):
    for view in broken.views:
        assert "self.down[self.active]" in broken.of("adapter", "misses", view)[0]["location"]["text"]
        assert broken.of("requires_grad", "misses", view)[0]["location"]["text"] == "return hidden * 2"
        assert "kwargs.items()" not in broken.of("decode_step", "misses", view)[0]["location"]["text"]


def test_run_names_objects_that_a_log_knows_by_id(broken):
    (miss,) = broken.of("enum_member", "misses")
    assert miss["because"] == "mode was Mode.FAST and is now Mode.EXACT"


def test_recompiles_with_one_cause_are_shown_once(broken):
    assert [miss["changed"]["now"] for miss in broken.of("step_counter", "misses")] == ["1", "2"]
    assert broken.of("step_counter", "causes")[0]["count"] == 2
    assert broken.stderr.count("because    self.steps") == 1


def test_each_cause_fits_eight_lines_of_a_narrow_terminal(broken):
    for cause in broken.views["run"]["causes"]:
        out = Console(file=io.StringIO(), force_terminal=True, width=80)
        show_cause(out, decode(CauseSummary, cause))
        assert 3 <= out.file.getvalue().count("\n") <= 8
