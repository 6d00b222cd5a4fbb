"""The programs that were written from public reports each get their cause."""

import pytest

RECOMPILES = {
    "state_by_layer_key": ("value", "self.layer_idx was (0, 'conv') and is now (1, 'conv')"),
    "train_then_eval": ("training", "self[1].training was True and is now False"),
    "two_backends": ("backend", "another backend"),
    "cycling_betas": ("momentum", "self.param_groups[0]['betas'][0] was 0.95"),
    "rate_becomes_float": ("tensor-replaced", "self.param_groups[0]['lr'] was a Tensor and is now a number"),
    "ints_from_a_box": ("break-result", "<result of line "),
    "growing_alignments": ("length", "len(alignments) was 0 and is now 1"),
    "rotary_table": ("attribute", "self.cached_length was None and is now 4"),
    "step_as_list_index": ("pinned-int", "t was 2 and is now 3"),
}


@pytest.fixture(scope="module")
def seen(watch):
    return watch("reported.py", "eager")


@pytest.mark.parametrize("view", ["run", "log"])
def test_each_recompile_has_one_cause_and_there_is_no_other(seen, view):
    causes = [each for each in seen.views[view]["causes"] if each["changed"] and each["code"] != "retrace"]
    found = [(each["changed"]["kind"], each["because"]) for each in sorted(causes, key=lambda each: each["id"])]
    assert [kind for kind, _ in found] == [kind for kind, _ in RECOMPILES.values()]
    assert all(expected in because for (_, because), (_, expected) in zip(found, RECOMPILES.values(), strict=True))
    assert {each["location"]["file"] for each in causes} == {str(seen.program)}


def test_an_optimizers_own_graph_breaks_are_no_finding(seen):
    assert [each["message"] for each in seen.views["run"]["findings"]] == ["a graph break cuts crop"]


def test_a_setting_that_holds_a_hosts_path(seen):
    miss = seen.of("host_path_in_a_setting", "misses")[-1]
    assert (miss["reason"], "cpp.cxx is" in miss["because"]) == ("setting", True)


def test_one_graph_under_two_names(seen):
    miss = seen.of("same_piece_under_other_names", "misses")[-1]
    assert (miss["reason"], "first_piece" in miss["because"]) == ("argument-names", True)
