# Replay this with `magicc repro FOLDER`. That runs the Python files in the folder.
case: 1
about: 'Call 2 of lookup failed in a recorded run, given float32[6, 4], int64[3].'
requires:
  - 'any other file, variable or service that the program uses before it calls its region'
config:
  command: {run: [python, fail.py], cwd: program, region: lookup}
  device: cpu
  sizes: {table_dim0: 1..6}
  inputs: [{shape: [table_dim0, 4], dtype: float32}, {shape: [3], dtype: int64, values: 0..9}]
  compile: false
  guards: kept
  modes: [inference]
  threads: 1
  env: {ATEN_CPU_CAPABILITY: default}
  pins: auto
  max_graphs: 64
  timeout: 900.0
calls:
  - {sizes: {table_dim0: 5}, saved: values/rank0-call1.pt}
  - {sizes: {table_dim0: 6}, saved: values/rank0-call2.pt}
failure:
  kind: crash
  name: IndexError
  message: index N is out of bounds for dimension N with size N
  at: 'def lookup(table, index):'
seen_in:
  python: '3.11'
  torch: 2.13.0+cpu
  platform: linux-x86_64
  cpu: DEFAULT
checksums:
  program/fail.py: 1807b94ed0a57e8e97ace110f7fb1adedb28278d9fbae5abf6b3623c6262505e
  values/rank0-call1.pt: 36d38709a779f2dc4f57fe8c244639e3e111a4f655b80e435445bbe880a87916
  values/rank0-call2.pt: b099f5f8f1c62fce9078824dd83fc1d5ed6bf5cb61df5a1da59e1d38e6f045f6
  case.yaml: 7529f6fa17f15f6184946f8fc29293a00a8fcaaf5ee1426dd566fbdc60609a61
