"""What `warm --remote` reuses and what it refuses to push. test_ci_page.py has it with real validation."""

from dataclasses import replace

import pytest
from kit import codes

from magicc.bundle.manifest import read_manifest
from magicc.bundle.records import Shard
from magicc.bundle.remote import warm as workflow
from magicc.bundle.remote.warm import Remote, warm_remote
from magicc.cluster.records import WarmOrder
from magicc.config.load import load_config
from magicc.errors import InputError
from magicc.prove.records import Coverage
from magicc.report.records import Finding, ValidateReport

CHEAP = "compile.backend=eager"


@pytest.fixture
def verdict(monkeypatch):
    """The findings of a stand-in for `validate`, which would start several interpreters for each run."""
    findings = []

    def validate(*_):
        hole = Coverage("proved", False, 1) if any(each.effect == "recompile" for each in findings) else None
        return ValidateReport(command="validate", bundle="", findings=tuple(findings), coverage=hole)

    monkeypatch.setattr(workflow, "validate", validate)
    return findings


@pytest.fixture
def run(folder, options, tmp_path, verdict):
    """Each run is on a machine that has seen nothing before."""
    machines = iter(range(100))

    def run(*overrides, remote=None, **more):
        file, remote = folder / "magicc.yaml", remote or Remote(str(tmp_path / "remote"))
        order = WarmOrder(str(file), overrides, **more)
        return warm_remote(load_config(file, overrides), order, tmp_path / str(next(machines)), remote, options)

    return run


def test_a_wider_range_and_an_edit_compile_only_their_own_graphs(run, folder, tmp_path):
    layers = folder / "layers.py"
    layers.write_text("def project(x, weight):\n    return x @ weight\n")
    first = run("sizes.n=2..100")
    assert (first.counts.graph_compiles, first.remote.pulled, first.remote.pushed) == (1, None, first.digest)

    wider = run("sizes.n=2..200")
    assert (wider.counts.graph_compiles, wider.reused, wider.coverage.graphs) == (1, 1, 2)
    assert (wider.remote.pulled, wider.remote.pushed) == (first.digest, wider.digest)

    same = run("sizes.n=2..200")
    assert (same.counts.traces, same.digest, same.remote.pushed) == (0, wider.digest, None)

    layers.write_text("def project(x, weight):\n    return x @ weight @ weight\n")
    edited = run("sizes.n=2..200")
    if "built again" in edited.notes[0]:
        pytest.skip("this file system keeps no access times")
    assert (edited.counts.traces, edited.counts.graph_compiles) == (2, 1)
    before, after = (read_manifest(tmp_path / name).files for name in "13")
    assert sorted(each.kind for each in after.values()) == sorted(each.kind for each in before.values())

    layers.write_text("def project(x, weight):  # may use torch.library\n    return x @ weight @ weight\n")
    assert run("sizes.n=2..100").notes == ("built again, because layers.py changed",)


def test_only_a_whole_and_valid_bundle_is_pushed(run, verdict, tmp_path):
    remote, small = Remote(str(tmp_path / "remote")), (CHEAP, "sizes.n=2..100")
    incomplete = run(CHEAP, "max_graphs=1")
    assert (codes(incomplete), incomplete.validation) == (["graph-budget"], None)
    reports = [
        incomplete,
        run(*small, shard=Shard(1, 1)),
        run(*small, remote=replace(remote, pushes=False)),
        run(*small, "pins=off", remote=replace(remote, require_proof=True)),
    ]
    verdict.append(Finding("mismatch", "differs"))
    reports.append(run(*small, remote=replace(remote, fail_on="error")))
    reasons = ["incomplete", "shard", "as asked", "not proved", "failed validation"]
    assert all(reason in report.remote.not_pushed for reason, report in zip(reasons, reports, strict=True))
    assert codes(reports[-1]) == ["mismatch"] and not (tmp_path / "remote").exists()


def test_ignore_lets_a_finding_be_published_but_never_a_hole(run, verdict):
    ignored = ("mismatch", "cache-miss", "zero-one")
    overrides = (CHEAP, "sizes.n=2..100", f"ignore={[{'code': code, 'reason': 'known'} for code in ignored]}")
    verdict.append(Finding("mismatch", "differs"))
    report = run(*overrides)
    assert (codes(report), len(report.accepted), report.remote.pushed) == ([], 1, report.digest)
    verdict[:] = [Finding("cache-miss", "compiles", effect="recompile")]
    report = run(*overrides)
    assert (codes(report), report.accepted, report.remote.not_pushed) == (["cache-miss"], (), "it failed validation")


def test_a_damaged_remote_is_mended_and_fresh_pulls_nothing(run, tmp_path):
    small = (CHEAP, "sizes.n=2..100")
    run(*small)
    assert (run(*small, fresh=True).remote.pulled, run(*small).reused) == (None, 1)
    for archive in (tmp_path / "remote/bundles").iterdir():
        archive.write_bytes(archive.read_bytes()[:-20])
    report = run(*small)
    assert "was not used" in report.notes[0] and report.remote.pushed and run(*small).reused == 1


def test_a_remote_that_cannot_take_a_push_is_refused_at_once(run):
    with pytest.raises(InputError, match="can only be read"):
        run(remote=Remote("http://127.0.0.1:9/models"))
