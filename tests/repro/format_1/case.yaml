# Replay this with `magicc repro FOLDER`. That runs the Python files in the folder.
case: 1
about: 'Saved in format 1. Every later release must still read it, so never save it again.'
config:
  model: 'model.py:build'
  device: cpu
  sizes: {tokens: 1..4096}
  inputs: [{shape: [tokens, 4], dtype: float32}]
  compile: {backend: eager}
  guards: dropped
  modes: [inference]
  pins: auto
  max_graphs: 64
  timeout: 900.0
calls:
  - {sizes: {tokens: 5}, seed: 7}
  - restart
  - {sizes: {tokens: 700}}
  - {saved: call.pt}
failure:
  kind: wrong-result
  name: wrong value
  message: 'N of N elements of output differ from eager, by up to N'
seen_in:
  python: '3.11'
  torch: 2.13.0+cpu
expect:
  cpu torch 2.13: reproduced
checksums:
  model.py: d4ae71690f8ff0e35d770d7f4411bd6b030ef601a3db0bc352075cc8d3931b56
  call.pt: d862c95cdeee277cbaa96a367f2c909f1b4e83d948b8662b44291fe11f0728d9
  case.yaml: f7df24b8fdf8198425a3f6d3b1c5d19fbc2b4006da21d278de0399d37b98a179
