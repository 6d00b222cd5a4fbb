"""Find the gaps in a merged bundle that its guards cannot show."""

from collections.abc import Sequence
from pathlib import Path

from magicc.bundle.records import Manifest
from magicc.prove.records import Coverage
from magicc.report.records import Finding

_MAX_NAMED = 8


def shard_findings(parts: Sequence[tuple[Path, Manifest]], coverage: Coverage) -> list[Finding]:
    """Report the shards that failed. Unless the cover is proved, also report missing or mismatched shards."""
    shards = [(bundle, manifest.shard) for bundle, manifest in parts if manifest.shard]
    built = [(shard.index, shard.count) for _, shard in shards if shard.built]
    findings = [
        Finding("uncovered", f"shard {shard} did not build all of its part", fix=f"warm {bundle} again")
        for bundle, shard in shards
        if (shard.index, shard.count) not in built
    ]
    has_whole_part = any(not manifest.shard and manifest.coverage.complete is not False for _, manifest in parts)
    if not shards or coverage.complete or (coverage.complete is None and has_whole_part):
        return findings
    count, given = shards[0][1].count, {shard.index for _, shard in shards}
    if len({shard.count for _, shard in shards}) > 1 or len({shard.split for _, shard in shards} - {None}) > 1:
        because = "they differ in their number or their range, or a request failed to trace on some machine"
        fix = "`magicc warm` the merged bundle, which compiles only the holes"
        findings.append(Finding("uncovered", "the shards did not split the work alike", because=because, fix=fix))
    elif len(given) < count:
        missing = [f"{index}/{count}" for index in range(1, len(given) + _MAX_NAMED + 1) if index not in given]
        named = ", ".join(missing[: count - len(given)]) + (" and more" if count - len(given) > _MAX_NAMED else "")
        findings.append(Finding("uncovered", f"shards are missing: {named}", fix=f"merge all {count}"))
    return findings
