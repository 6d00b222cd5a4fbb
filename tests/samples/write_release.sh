#!/bin/sh
# Write a sample of every format with the magicc that `python` imports. Run it in a new folder that has a copy of
# project/. That folder's path and the Python's end up in the samples, so keep both under /tmp/sample.
set -eux
export ATEN_CPU_CAPABILITY=default  # with the config's `march`, code for any x86-64 CPU
magicc="python -m magicc"
cd project

$magicc warm magicc.yaml --native --out ../bundle --jobs 1
# The manifest lists this CPU's features although the code uses none of them. List those of every x86-64 CPU.
python - <<'PYTHON'
import hashlib, json, pathlib
file = pathlib.Path("../bundle/manifest.json")
fields = json.loads(file.read_text())
del fields["checksum"]
fields["recipe"]["environment"]["cpu_features"] = ["sse", "sse2"]
checksum = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
file.write_text(json.dumps({"checksum": checksum, **fields}, indent=1))
PYTHON
$magicc cache pack ../bundle ../bundle.tar.zst
$magicc cache push ../bundle ../remote

$magicc inspect-guards branching.yaml --jobs 1 --json --save-case ../case > ../baseline.json || test $? -eq 1
$magicc run --record ../recording -- python serve.py 5 17 17 100
$magicc run --record ../failed_recording --record-values -- python fail.py || test $? -eq 1
$magicc init .. --from ../recording
mv ../magicc.yaml ../draft.yaml
$magicc init ../starter
rm -rf __pycache__ ../.bundle.lock
