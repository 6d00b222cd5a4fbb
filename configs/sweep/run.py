"""Take public architectures through magicc as a new user would, and print a table for docs/project/models.md.

Each is warmed with `--native --require-proof`, and its bundle is moved and validated. It exits 1 if any step does not
exit 0. The reports stay in the output folder.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
NARROW = sorted(file.stem for file in HERE.glob("*.yaml") if not file.stem.endswith("-full"))
COLUMNS = ("Config", "Graphs", "Evidence", "Native packages", "`validate`", "Built in `validate`", "Seconds")


def magicc(report: Path, *arguments: object) -> tuple[bool, dict[str, Any]]:
    """Whether the command exited 0, and its report. The causes of a failure go to stderr."""
    command = [sys.executable, "-m", "magicc", *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    report.write_text(done.stdout)
    result: dict[str, Any] = json.loads(done.stdout or "{}")
    if done.returncode:
        print(f"{report.stem}: exit {done.returncode}\n{done.stderr[-1000:]}", file=sys.stderr)
        for problem in [*result.get("findings", []), result.get("error"), result.get("coverage")]:
            print(f"  {problem}", file=sys.stderr)
    return done.returncode == 0, result


def sweep(name: str, out: Path, plan_only: bool, flags: list[str]) -> tuple[bool, list[object]]:
    built, moved = out / f"{name}-built", out / name
    for folder in (built, moved):
        shutil.rmtree(folder, ignore_errors=True)
    command = ["plan"] if plan_only else ["warm", "--native", "--out", built]
    passed, report = magicc(
        out / f"{name}-{command[0]}.json", *command, HERE / f"{name}.yaml", "--require-proof", *flags
    )
    coverage, seconds = report.get("coverage") or {}, report.get("seconds", 0)
    row = [f"`{name}`", coverage.get("graphs", "-"), coverage.get("evidence", "-")]
    if not built.exists():
        return passed, [*row, "-", "-", "-", round(seconds)]
    is_valid, validated = magicc(out / f"{name}-validate.json", "validate", built.rename(moved))
    checks, counts = validated.get("checks", []), validated.get("counts") or {}
    matched = sum(check["status"] == "hit" and check["compared"] for check in checks)
    work = sum(counts.get(kind, 0) for kind in ("graph_compiles", "kernel_builds", "autotunes"))
    row += [
        report["native"]["packages"],
        f"{matched} of {len(checks)}",
        work,
        round(seconds + validated.get("seconds", 0)),
    ]
    return passed and is_valid and matched == len(checks), row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NARROW, help="configs of this folder; by default the narrow ones")
    parser.add_argument("--out", type=Path, default=Path("build/sweep"))
    parser.add_argument("--plan", action="store_true", help="only plan each")
    parser.add_argument("--set", action="append", default=[], help="as for magicc")
    parser.add_argument("--jobs", help="as for magicc")
    options = parser.parse_args()
    flags = [f"--set={each}" for each in options.set] + ([f"--jobs={options.jobs}"] if options.jobs else [])
    options.out.mkdir(parents=True, exist_ok=True)
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    failed = []
    for name in options.names:
        passed, row = sweep(name, options.out, options.plan, flags)
        print("|", " | ".join(map(str, row)), "|", flush=True)
        if not passed:
            failed.append(name)
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
