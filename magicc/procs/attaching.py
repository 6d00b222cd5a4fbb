"""Bring magicc into every Python process of a command that knows nothing about it."""

import os
from collections.abc import Mapping
from pathlib import Path

# torch copies variables named like TORCH, TRITON, DYNAMO or INDUCTOR into its entries, and reads some into its keys.
VARIABLE = "MAGICC_ATTACH"
_UNWATCHED = "MAGICC_UNWATCHED"
_BOOT = str(Path(__file__).parents[1] / "agent" / "boot")


def attaching(env: Mapping[str, str], entry: str, argument: str, unwatched: Path | None = None) -> dict[str, str]:
    """`env`, changed so that each Python process calls `entry` ("module:name") with `argument` once it has torch.

    A process that cannot do so says why on stderr, and in a line of the file `unwatched`.
    """
    paths = env["PYTHONPATH"].split(os.pathsep) if env.get("PYTHONPATH") else []
    others = [path for path in paths if path != _BOOT]
    attached = {**env, "PYTHONPATH": os.pathsep.join([_BOOT, *others]), VARIABLE: f"{entry} {argument}"}
    return attached | ({_UNWATCHED: str(unwatched)} if unwatched else {})
