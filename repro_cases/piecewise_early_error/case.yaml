case: 1
about: >
  The call of piecewise_batch_one, through require_dynamic. It fails before anything is compiled, in eager
  too, with a message that names the cause.
config:
  model: model.py:Server
  sizes: {batch: 1..256}
  inputs: [{shape: [batch, 16]}]
  compile: false
  settings:
    torch._inductor.config.cpp.vec_isa_ok: true  # only skips a slow probe of the CPU
calls:
  - sizes: {batch: 1}
failure: {kind: model-error, name: ValueError, message: has size N in the first call}
expect:
  cpu torch 2.13: reproduced
  cpu torch 2.11: reproduced
  H100 torch 2.11: reproduced
  H200 torch 2.11: reproduced
checksums: none
