case: 1
about: >
  Testing is_compiling() avoids the error of two_level_bare_mark by never marking. The lengths of 0 are then
  specialized, and a mixed request compiles again. Twin: two_level_size_carrier.
config:
  model: model.py:build
  sizes: {video: 0..4096, audio: 0..512, text: 0..512}
  where: [video + audio + text >= 8]
  inputs: model.py:inputs
  compile: {backend: aot_eager, dynamic: true}
calls:
  - sizes: {video: 128, audio: 0, text: 0}
  - sizes: {video: 60, audio: 20, text: 20}
failure: {kind: recompile}
expect:
  cpu torch 2.13: reproduced
  cpu torch 2.11: reproduced
  H100 torch 2.11: reproduced
  H200 torch 2.11: reproduced
checksums: none
