"""`magicc cache diff`: why two bundles, cache folders or entries differ."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

from magicc.bundle.manage.listing import facts_of, list_cache
from magicc.bundle.manage.records import Difference, DiffReport, ListedGraph, ListReport
from magicc.bundle.manifest import read_manifest
from magicc.bundle.torch_cache.entries import key_lines, read_fields, read_tag
from magicc.bundle.torch_cache.mega_cache import is_mega_cache, through_folder
from magicc.errors import InputError
from magicc.explain.misses.key_fields import Keyed, first_difference, keyed
from magicc.shapes.point import format_point, plural

MAX_EXPLAINED = 8  # graphs of one side that are compared
MAX_CANDIDATES = 200  # graphs of the other, among which the nearest is looked for
_FIELDS = re.compile(r", (?=\w+=)")


@dataclass(frozen=True)
class _Side:
    listing: ListReport
    facts: dict[str, str] | None  # of a bundle
    graphs: dict[tuple[str, tuple[str, ...], str], ListedGraph]  # by key, guards and tag


def diff(a: Path, b: Path) -> DiffReport:
    if file := next(filter(is_mega_cache, (a, b)), None):
        report = through_folder(lambda folder: diff(folder, b) if file is a else diff(a, folder), file)
        return replace(report, same=report.same and not report.findings)
    left, right = _side(a), _side(b)
    only_a = [graph for name, graph in left.graphs.items() if name not in right.graphs]
    only_b = [graph for name, graph in right.graphs.items() if name not in left.graphs]
    differences, notes = [], []
    if left.facts is not None and right.facts is not None:
        differences += _between(left.facts, right.facts)
    differences += _between_packages(left.listing, right.listing)
    if left.facts and right.facts and left.facts.get("torch") != right.facts.get("torch"):
        notes.append("another torch changes every key, so the graphs were not compared")
    elif only_a and only_b:
        candidates = [_key_of(graph) for graph in only_b[:MAX_CANDIDATES]]
        for key in map(_key_of, only_a[:MAX_EXPLAINED]):
            nearest = key.closest(candidates)
            for name in key.differing(nearest):
                differences.append(_narrowed("the graph" if name == "gm" else name, key.text(name), nearest.text(name)))
        if len(only_a) > MAX_EXPLAINED or len(only_b) > MAX_CANDIDATES:
            notes.append(f"only {plural(min(len(only_a), MAX_EXPLAINED), 'graph')} of A were compared in detail")
    if not (only_a or only_b):
        differences += _between(_built(left.listing), _built(right.listing))
    digests = {bundle.digest for side in (left, right) for bundle in side.listing.bundles}
    if len(digests) > 1 and not (differences or only_a or only_b):
        notes.append("their digests differ, as those of any two builds do")
        if left.listing.native and _native_sums(a) != _native_sums(b):
            notes.append("their native packages serve the same calls, and differ only in their bytes")
    findings = (*left.listing.findings, *right.listing.findings)
    return DiffReport(
        command="cache diff",
        a=str(a),
        b=str(b),
        findings=findings,
        notes=tuple(notes),
        same=not (differences or only_a or only_b or findings),
        differences=tuple(dict.fromkeys(differences)),
        shared=len(left.graphs) - len(only_a),
        only_a=len(only_a),
        only_b=len(only_b),
    )


def _side(path: Path) -> _Side:
    listing = list_cache(path, detailed=False)
    if [bundle.path for bundle in listing.bundles] not in ([], [str(path.resolve())]):
        raise InputError("usage", f"{path} holds bundles", hint=f"name one of them, such as {listing.bundles[0].path}")
    if path.is_file() and not (listing.graphs or listing.findings):
        raise InputError("usage", f"{path} is not an entry of Inductor's", hint="name a file under fxgraph/")
    facts = facts_of(read_manifest(path)) if listing.bundles else None
    graphs = {(graph.key, graph.guards, json.dumps(_tag(graph))): graph for graph in listing.graphs}
    return _Side(listing, facts, graphs)


def _tag(graph: ListedGraph) -> dict[str, str]:
    return read_tag(Path(graph.file).parents[3], graph.key)


def _key_of(graph: ListedGraph) -> Keyed:
    more = {"guards": " and ".join(graph.guards) or "none", **_tag(graph)}
    return keyed(graph.key, key_lines(read_fields(Path(graph.file))), more)


def _narrowed(subject: str, a: str | None, b: str | None) -> Difference:
    """Cut two long texts down to the first part that differs."""
    if a is None or b is None or max(len(a), len(b)) < 80 or a == b:
        return Difference(subject, a, b)
    left, right = (
        text.splitlines() if "\n" in a else _FIELDS.split(text.removeprefix("TensorMetadata(")) for text in (a, b)
    )
    parts = first_difference(left, right)
    return Difference(subject, *(", ".join(each.split(";")[0].strip() for each in part[:3]) or None for part in parts))


def _built(listing: ListReport) -> dict[str, str]:
    found = {f"kernel {kernel.name}": kernel.target for kernel in listing.kernels}
    return found | {f"autotuning {Path(tuning.file).name[:12]}": tuning.choice for tuning in listing.autotuning}


def _between_packages(a: ListReport, b: ListReport) -> list[Difference]:
    """Compare native packages by what they serve. Their file names tell only the order of building."""
    counts = [str(len(side.native)) if side.native else None for side in (a, b)]
    found = [Difference("native packages", *counts)] if counts[0] != counts[1] else []
    return found + (_between(_served(a), _served(b)) if a.native and b.native else [])


def _served(listing: ListReport) -> dict[str, str]:
    served = {}
    for package in listing.native:
        name = f"native package at {format_point(package.point)}"
        served[f"guards of the {name}"] = " and ".join(sorted(package.guards)) or "none"
        served[f"interface of the {name}"] = package.interface[:16]
    return served


def _native_sums(bundle: Path) -> set[str]:
    return {artifact.sha256 for artifact in read_manifest(bundle).files.values() if artifact.kind == "native"}


def _between(a: dict[str, str], b: dict[str, str]) -> list[Difference]:
    found = []
    for name in a | b:
        if (left := a.get(name)) != (right := b.get(name)):
            if name == "cpu_features" and left and right:
                words = set(left.split()), set(right.split())
                left, right = (" ".join(sorted(one - other)) or None for one, other in (words, words[::-1]))
            found.append(Difference(name, left, right))
    return found
