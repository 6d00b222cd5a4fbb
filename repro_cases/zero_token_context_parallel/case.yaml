case: 1
about: >
  No request lacks a modality, but over four ranks most shares do. Each rank is a process of its own. Ranks 0
  to 2 first get only video, and rank 3 gets all three. The second request has less video, so audio reaches
  rank 2, which alone fails.
config:
  model: model.py:Projections
  sizes: {video: 0..4096, audio: 0..512, text: 0..512}
  where: [video + audio + text >= 8]
  context_parallel: {sizes: [4], over: [video, audio, text], split: contiguous}
  inputs:
    - {shape: [video + audio + text, 16]}
    - [video, audio, text]
  compile: {dynamic: true, fullgraph: true}
  guards: dropped
  settings:
    torch._inductor.config.cpp.vec_isa_ok: true  # only skips a slow probe of the CPU
calls:
  - sizes: {video: 320, audio: 31, text: 49, cp: 4, rank: 0}
  - sizes: {video: 250, audio: 80, text: 70, cp: 4, rank: 0}
  - restart
  - sizes: {video: 320, audio: 31, text: 49, cp: 4, rank: 1}
  - sizes: {video: 250, audio: 80, text: 70, cp: 4, rank: 1}
  - restart
  - sizes: {video: 320, audio: 31, text: 49, cp: 4, rank: 3}
  - sizes: {video: 250, audio: 80, text: 70, cp: 4, rank: 3}
  - restart
  - sizes: {video: 320, audio: 31, text: 49, cp: 4, rank: 2}
  - sizes: {video: 250, audio: 80, text: 70, cp: 4, rank: 2}
failure: {kind: crash, name: AssertionError, message: expected size N==N}
expect:
  cpu torch 2.13: reproduced
  cpu torch 2.11: reproduced
  H100 torch 2.11: reproduced
  H200 torch 2.11: reproduced
checksums: none
