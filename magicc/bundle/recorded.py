"""A bundle of what a command compiled, with no config: `warm -- COMMAND` and `run --update`.

The command's processes compile into one shared folder, and each says there what host it found:

    cache/             a copy of the bundle's cache, with what they add
    hosts/<pid>.json   a `Host`

update.py then puts what is new into the bundle.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import magicc
from magicc.bundle.environment import Code, Environment
from magicc.bundle.files import replacing
from magicc.bundle.records import Fingerprint, Manifest, ServingConfig
from magicc.codec import decode, digest, encode
from magicc.dynamo.names import ALIASING_RAISES, VEC_ISA_OK
from magicc.errors import InputError
from magicc.prove.records import Coverage
from magicc.trace.pins import Pins

SHARED = "shared"  # within the folder of a run
# Only those that let a cache move. What is dynamic stays as the program and its requests make it.
RECORDED_PINS = Pins({VEC_ISA_OK: True, ALIASING_RAISES: False}, portable_hosts=True)
_HOSTS = "hosts"


@dataclass(frozen=True)
class Host:
    environment: Environment
    threads: int  # as the process started; a later change is the program's, and it will make it again
    is_served: bool  # false if there was no bundle, or it was refused


def is_recorded(manifest: Manifest) -> bool:
    return manifest.coverage.evidence == "recorded"


def require_range(bundle: Path, manifest: Manifest) -> None:
    if is_recorded(manifest):
        raise InputError(
            "usage",
            f"{bundle} was recorded from a command, so it has no model and no range",
            hint="`magicc run --bundle B --strict -- COMMAND` checks it, and --update adds to it",
        )


def empty_manifest(environment: Environment, threads: int) -> Manifest:
    return Manifest(
        magicc=magicc.__version__,
        config={},
        config_folder=".",
        origin="",
        fingerprint=Fingerprint(digest({}), threads, environment, Code(), RECORDED_PINS),
        serving=ServingConfig(None, threads, {}, {}, RECORDED_PINS),
        coverage=Coverage("recorded", None, 0),
        plan=(),
        regions=(),
        files={},
    )


def write_host(shared: Path, host: Host) -> None:
    with replacing(shared / _HOSTS / f"{os.getpid()}.json") as draft:
        draft.write_text(json.dumps(encode(host)))


def read_hosts(shared: Path) -> list[Host]:
    """Those with a GPU come first."""
    hosts = [decode(Host, json.loads(file.read_bytes())) for file in sorted(shared.glob(f"{_HOSTS}/*.json"))]
    return sorted(hosts, key=lambda host: (host.environment.gpu is None, host.environment.device))
