case: 1
about: >
  The order of zero_token_bad_order, with the lengths passed as the unbacked dimensions of a size carrier.
  Nothing is specialized for being 0, so one graph serves both requests.
config:
  model: model.py:Projections
  sizes: {video: 0..4096, audio: 0..512, text: 0..512}
  where: [video + audio + text >= 8]
  inputs: model.py:inputs
  compile: {dynamic: true, fullgraph: true}
  guards: dropped
  settings:
    torch._inductor.config.cpp.vec_isa_ok: true  # only skips a slow probe of the CPU
calls:
  - sizes: {video: 128, audio: 0, text: 0}
  - sizes: {video: 60, audio: 20, text: 20}
failure: {kind: crash, name: AssertionError, message: expected size N==N}
expect:
  cpu torch 2.13: passes
  cpu torch 2.11: passes
  H100 torch 2.11: passes
  H200 torch 2.11: passes
checksums: none
