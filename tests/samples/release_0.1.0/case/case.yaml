# Replay this with `magicc repro FOLDER`. That runs the Python files in the folder.
case: 1
about: the graph assumes rows <= 8
config:
  model: 'branching.py:build'
  device: cpu
  sizes: {rows: 2..64}
  inputs: [{shape: [rows, 4], dtype: float32}]
  compile: {backend: eager, dynamic: true}
  guards: dropped
  modes: [inference]
  threads: 1
  pins: auto
  max_graphs: 64
  timeout: 900.0
calls:
  - {sizes: {rows: 5}}
  - {sizes: {rows: 9}}
failure:
  kind: wrong-result
  name: wrong value
  message: 'N of N elements of output differ from eager, by up to N'
seen_in:
  python: '3.11'
  torch: 2.13.0+cpu
  platform: linux-x86_64
  cpu: DEFAULT
expect:
  cpu torch 2.13: reproduced
checksums:
  branching.py: 82bb16130d2d2efbf0f460c57f62a8491f81561c44eda0e364c58916cab76919
  case.yaml: 2aad31dd4a03fb95a4a9a8d0887fffe1496ba86d18cdc5463c14abebc8c3cc6a
