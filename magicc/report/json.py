"""Reports and errors as the one object that `--json` prints."""

import json

from magicc.codec import encode
from magicc.errors import MagiccError
from magicc.report.records import Report

SCHEMA = 1


def report_json(report: Report, ok: bool) -> str:
    return json.dumps({"schema": SCHEMA, "command": report.command, "ok": ok, **encode(report)}, indent=2)


def error_json(command: str, error: MagiccError) -> str:
    fields = {name: encode(getattr(error, name)) for name in ("code", "message", "location", "context", "hint")}
    return json.dumps({"schema": SCHEMA, "command": command, "ok": False, "findings": [], "error": fields}, indent=2)
