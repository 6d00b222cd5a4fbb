case: 1
about: >
  size_carrier marks outside the trace, so the block gets unbacked lengths under an outer torch.compile too,
  and the second request compiles nothing.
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
  cpu torch 2.13: passes
  cpu torch 2.11: passes
  H100 torch 2.11: passes
  H200 torch 2.11: passes
checksums: none
