case: 1
about: >
  One process compiles a request with only video and stores the result. A new process loads it unchecked and
  fails on its very first call. Without the first process, that call is fine.
config:
  model: model.py:Projections
  sizes: {video: 0..4096, audio: 0..512, text: 0..512}
  where: [video + audio + text >= 8]
  inputs:
    - {shape: [video + audio + text, 16]}
    - [video, audio, text]
  compile: {backend: stored_by_name, dynamic: true, fullgraph: true}
  settings:
    torch._inductor.config.cpp.vec_isa_ok: true  # only skips a slow probe of the CPU
calls:
  - sizes: {video: 128, audio: 0, text: 0}
  - restart
  - sizes: {video: 60, audio: 21, text: 20}
failure: {kind: crash, name: AssertionError, message: expected size N==N}
expect:
  cpu torch 2.13: reproduced
  cpu torch 2.11: reproduced
  H100 torch 2.11: reproduced
  H200 torch 2.11: reproduced
checksums: none
