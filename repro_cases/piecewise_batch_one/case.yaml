case: 1
about: >
  The batch is marked dynamic, but a first call of 1 makes it a constant. The backend then finds no symbolic
  size among a piece's arguments. Twins: piecewise_early_error, piecewise_fallback.
config:
  model: model.py:Model
  sizes: {batch: 1..256}
  inputs: [{shape: [batch, 16], dynamic: [0]}]
  compile: {backend: piecewise, fullgraph: true}
  settings:
    torch._inductor.config.cpp.vec_isa_ok: true  # only skips a slow probe of the CPU
calls:
  - sizes: {batch: 1}
failure: {kind: crash, name: IndexError}
expect:
  cpu torch 2.13: reproduced
  cpu torch 2.11: reproduced
  H100 torch 2.11: reproduced
  H200 torch 2.11: reproduced
checksums: none
