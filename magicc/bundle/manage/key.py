"""`magicc cache key`: a name for what `warm` would build here, to key a CI cache with."""

from dataclasses import replace

import magicc
from magicc.bundle.fingerprint import fingerprint_digest, fingerprint_of, portable, without_secrets
from magicc.bundle.manage.records import KeyReport
from magicc.cluster.gpu_indices import on_first_gpu
from magicc.codec import digest
from magicc.config.dump import to_document
from magicc.config.records import Config
from magicc.prove.session import Options, open_session
from magicc.trace.pins import Pins


def key(config: Config, options: Options) -> KeyReport:
    with open_session(on_first_gpu(config), options) as session:
        fingerprint = fingerprint_of(session, Pins(portable_kernels=config.pins == "auto"))
    facts = [
        magicc.__version__,
        to_document(portable(without_secrets(replace(config, ignore=()))[0])),
        fingerprint_digest(fingerprint),
    ]
    return KeyReport(command="cache key", key=digest(facts), environment=fingerprint.environment)
