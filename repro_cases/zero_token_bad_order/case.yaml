case: 1
about: >
  The first request has only video, so its graph takes the sequence and the video to be one length. With
  guards dropped, a mixed request then runs that graph. Twins: zero_token_good_order, zero_token_carrier.
config:
  model: model.py:Projections
  sizes: {video: 0..4096, audio: 0..512, text: 0..512}
  where: [video + audio + text >= 8]
  inputs:
    - {shape: [video + audio + text, 16]}
    - [video, audio, text]
  compile: {dynamic: true, fullgraph: true}
  guards: dropped
  settings:
    torch._inductor.config.cpp.vec_isa_ok: true  # only skips a slow probe of the CPU
calls:
  - sizes: {video: 128, audio: 0, text: 0}
  - sizes: {video: 60, audio: 20, text: 20}
failure: {kind: crash, name: AssertionError, message: expected size N==N}
expect:
  cpu torch 2.13: reproduced
  cpu torch 2.11: reproduced
  H100 torch 2.11: reproduced
  H200 torch 2.11: reproduced
checksums: none
