"""The command lines whose exit code and report are pinned, each in `golden/NAME.json`."""

from dataclasses import dataclass, field

from compatibility.comparison import pinned
from compatibility.workspace import Workspace

MACHINE = tuple(f"environment.{name}" for name in ("python", "torch", "platform", "cpu", "cpu_features", "torch_path"))
TIMES = ("runs", "ratio", "steady_seconds", "peak_bytes", "added_seconds", "share")
HOST_CHECKS = tuple(f"{check}.{name}" for check in ("bytecode", "TMPDIR", "GPU") for name in ("status", "fix"))
CHECKS, REMEDIES, LISTING = {"checks": "name"}, {"remedies": "name"}, {"graphs": "key", "kernels": "name"}
NO_TORCH = {"PYTHONPATH": "<folder>/no_torch"}


@dataclass(frozen=True)
class Run:
    line: str
    after: tuple[str, ...] = ()  # runs whose files it uses
    loose: tuple[str, ...] = ()  # fields that depend on the host in this report; only their type is pinned
    anything: tuple[str, ...] = ()  # fields whose type depends on it too
    keyed: dict[str, str] = field(default_factory=dict)  # lists that may grow or change order, and what names an item
    env: dict[str, str] = field(default_factory=dict)
    serves_the_sample: bool = False
    slow: bool = False  # a further run that imports torch; made only with COMPATIBILITY=all


RUNS = {
    "init": Run("init new"),
    "init-from": Run("init drafted --from recording"),
    "init-from-failed": Run("init drafted_failed --from failed_recording --region lookup"),
    "init-exists": Run("init starter"),
    "init-unknown-region": Run("init other --from recording --region nowhere"),
    "plan": Run("plan every_key.yaml -j 1 --require-proof --set modes=inference"),
    "plan-mistaken": Run("plan mistaken.yaml"),
    "plan-no-torch": Run("plan block.yaml", env=NO_TORCH),
    "plan-starter": Run("plan starter -j 1 --set device=cpu --set compile.backend=eager", slow=True),
    "plan-draft": Run("plan draft.yaml -j 1", slow=True),
    "plan-unproved": Run("plan block.yaml -j 1 --require-proof --set pins=off", slow=True),
    "warm": Run("warm block.yaml -o warmed -j 1", loose=("digest",)),
    "warm-usage": Run("warm block.yaml --shard 3/2"),
    "warm-hole": Run("warm block.yaml --out holed -j 1 --set max_graphs=1", loose=("digest",), slow=True),
    "warm-shard": Run("warm block.yaml -o shard -j 1 --shard 1/2", loose=("digest", "split"), slow=True),
    "warm-ranks": Run("warm every_key.yaml -o ranks -j 1 --set modes=inference", loose=("digest",), slow=True),
    # Among its builds is a probe for each instruction set that the CPU has.
    "warm-sample": Run(
        "warm project -o to_warm -j 1 --native", loose=("digest", "kernel_builds"), serves_the_sample=True, slow=True
    ),
    "validate": Run("validate warmed -j 1 --random 0 --traffic recording --fail-on error", after=("warm",)),
    "validate-damaged": Run("validate damaged"),
    "validate-no-bundle": Run("validate project"),
    "validate-newer": Run("validate newer"),
    "validate-ranks": Run("validate ranks -j 1 --random 0", after=("warm-ranks",), slow=True),
    "validate-wider": Run("validate warmed -j 1 --random 0 --set sizes.rows=0..64", after=("warm",), slow=True),
    "validate-sample": Run(
        "validate bundle -j 1 --random 0", loose=("declared.folder",), serves_the_sample=True, slow=True
    ),
    "inspect-guards": Run("inspect-guards block.yaml -j 1 --strict-shapes", slow=True),
    "inspect-guards-fault": Run("inspect-guards project/branching.yaml -j 1 --against rows=20", slow=True),
    "inspect-guards-baseline": Run("inspect-guards project/branching.yaml -j 1 --baseline baseline.json"),
    "inspect-guards-stored": Run("inspect-guards bundle", keyed={"entries": "key"}),
    "inspect-guards-no-baseline": Run("inspect-guards project/branching.yaml --baseline block.yaml"),
    "fix": Run("fix fixable.yaml -j 1 --quick --write", keyed=REMEDIES),
    "fix-no-config": Run("fix nowhere.yaml"),
    "fix-no-remedy": Run("fix project/branching.yaml -j 1", keyed=REMEDIES, slow=True),
    "repro": Run("repro case -j 1", loose=MACHINE),
    "repro-no-case": Run("repro nowhere"),
    "repro-passes": Run("repro case -j 1 --set guards=kept", loose=MACHINE, slow=True),
    "repro-shrink": Run("repro case -j 1 --shrink shrunk --bisect --export bug.py", loose=MACHINE, slow=True),
    "repro-recorded": Run("repro failed_recording/cases -j 1 --record", loose=MACHINE, slow=True),
    "run": Run("run --strict --record recorded -- python project/serve.py 5 17", slow=True),
    "run-bundle": Run("run --strict --bundle bundle -- python attached.py", serves_the_sample=True),
    "run-not-strict": Run("run -- python -c pass"),
    "run-nothing-compiled": Run("run --strict -- python -c pass"),
    "run-status": Run("run -- python -c 'raise SystemExit(7)'"),
    "run-no-bundle": Run("run --bundle project -- python -c pass"),
    "bench": Run("bench block.yaml --only record", loose=TIMES),
    "bench-usage": Run("bench block.yaml --only nothing"),
    "bench-start": Run(
        "bench block.yaml --only start,warm,cli --contenders eager --repeats 1 -j 1", loose=MACHINE + TIMES, slow=True
    ),
    "doctor": Run("doctor", anything=HOST_CHECKS, keyed=CHECKS),
    "doctor-no-torch": Run("doctor", anything=HOST_CHECKS, keyed=CHECKS, env=NO_TORCH),
    "cache-ls": Run("cache ls bundle", keyed=LISTING),
    "cache-ls-store": Run("cache ls store/bundle"),
    "cache-ls-plain": Run("cache ls plain", keyed=LISTING),
    "cache-ls-nowhere": Run("cache ls nowhere"),
    "cache-show": Run("cache show bundle", keyed=LISTING),
    "cache-show-nowhere": Run("cache show nowhere"),
    "cache-diff": Run("cache diff bundle store/bundle/bundle"),
    "cache-diff-different": Run("cache diff bundle plain"),
    "cache-verify": Run("cache verify bundle"),
    "cache-verify-damaged": Run("cache verify damaged"),
    "cache-verify-repair": Run("cache verify to_repair --repair"),
    "cache-gc": Run("cache gc store/to_collect --max-size 1kB"),
    "cache-gc-dry-run": Run("cache gc store/bundle --max-age 5200w --dry-run"),
    "cache-gc-no-limit": Run("cache gc store/bundle"),
    "cache-gc-absent": Run("cache gc nowhere --max-size 1kB"),
    "cache-key": Run("cache key block.yaml", loose=(*MACHINE, "key")),
    "cache-key-mistaken": Run("cache key mistaken.yaml"),
    "cache-merge": Run("cache merge bundle store/bundle/bundle --out merged", loose=("digest",)),
    "cache-merge-hole": Run("cache merge bundle bundle -o wider --set sizes.rows=0..64", loose=("digest",)),
    "cache-merge-damaged": Run("cache merge bundle damaged --out unmerged"),
    "cache-pack": Run("cache pack bundle packed.tar.zst", loose=("bytes",)),
    "cache-pack-damaged": Run("cache pack damaged damaged.tar.zst"),
    "cache-unpack": Run("cache unpack bundle.tar.zst unpacked"),
    "cache-unpack-cut": Run("cache unpack cut.tar.zst uncut"),
    "cache-unpack-too-large": Run("cache unpack bundle.tar.zst large --max-files 2"),
    "cache-push": Run("cache push bundle pushed", loose=("bytes",)),
    "cache-push-damaged": Run("cache push damaged unpushed"),
    "cache-pull": Run("cache pull remote pulled --any-machine"),
    "cache-pull-fitting": Run("cache pull remote fitting", serves_the_sample=True, slow=True),
    "cache-pull-unexpected": Run(f"cache pull remote unexpected --any-machine --expect {'0' * 64}"),
}


class Runner(Workspace):
    """Makes each run once, for all the tests that look at its report or its files."""

    def __init__(self, folder):
        super().__init__(folder)
        self._outcomes = {}

    def outcome(self, name):
        if name not in self._outcomes:
            run = RUNS[name]
            for earlier in run.after:
                self.outcome(earlier)
            env = {variable: value.replace("<folder>", str(self.folder)) for variable, value in run.env.items()}
            code, report = self.report(run.line, **env)
            for listed, key in run.keyed.items():
                if listed in report:
                    report[listed] = {item[key]: item for item in report[listed]}
            self._outcomes[name] = {"exit": code, "report": report}
        return self._outcomes[name]

    def golden(self, name):
        return pinned(self.outcome(name), RUNS[name].loose, RUNS[name].anything)
