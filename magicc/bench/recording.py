"""Time what `magicc run --record` adds to a call, through that very command."""

import json
import sys
from dataclasses import replace

from magicc.bench.records import RECORDED_CALLS, Overhead, Trial
from magicc.codec import decode, encode
from magicc.config.records import Config
from magicc.procs.children import Children
from magicc.procs.job import Call
from magicc.record.read import read_recording


def time_recording(children: Children, config: Config, call: Call) -> Overhead:
    question, answer, folder = (children.scratch / name for name in ("record.json", "overhead.json", "recording"))
    question.write_text(json.dumps(encode(Trial("loop", config, (call,)))))
    program = [sys.executable, "-P", "-m", "magicc.agent.stopwatch.recording", str(question), str(answer)]
    finished = children.python(["-m", "magicc", "run", "--record", folder, "--", *program], config.timeout)
    if not answer.is_file():
        return Overhead(problem=finished.ending)
    overhead = decode(Overhead, json.loads(answer.read_text()))
    # A recorder that had stopped would be very cheap.
    if (calls := read_recording(folder).calls.total()) != RECORDED_CALLS:
        return replace(overhead, problem=f"the recording has {calls} of the {RECORDED_CALLS} calls")
    return overhead
