case: 1
about: >
  The backend of piecewise_batch_one, mended: a piece with no symbolic size runs its general graph. A larger
  batch then compiles a graph of its own.
config:
  model: model.py:Model
  sizes: {batch: 1..256}
  inputs: [{shape: [batch, 16], dynamic: [0]}]
  compile: {backend: piecewise, fullgraph: true}
  settings:
    torch._inductor.config.cpp.vec_isa_ok: true  # only skips a slow probe of the CPU
calls:
  - sizes: {batch: 1}
  - sizes: {batch: 4}
failure: {kind: crash, name: IndexError}
expect:
  cpu torch 2.13: passes
  cpu torch 2.11: passes
  H100 torch 2.11: passes
  H200 torch 2.11: passes
checksums: none
