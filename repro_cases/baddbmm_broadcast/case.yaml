case: 1
about: >
  A dynamic dimension is assumed never to be a broadcasting 1. With guards dropped, a bias of one row runs the
  graph that was compiled for a full one. Twin: baddbmm_no_broadcast.
config:
  model: model.py:build
  sizes: {batch: 1..64, rows: 1..512, bias_rows: 1..512}
  where: [bias_rows == rows or bias_rows == 1]
  inputs:
    - {shape: [batch, bias_rows, 24]}
    - {shape: [batch, rows, 16]}
    - {shape: [batch, 16, 24]}
  compile: {dynamic: true, fullgraph: true}
  guards: dropped
  settings:
    torch._inductor.config.cpp.vec_isa_ok: true  # only skips a slow probe of the CPU
calls:
  - sizes: {batch: 4, rows: 10, bias_rows: 10}
  - sizes: {batch: 3, rows: 7, bias_rows: 1}
failure: {kind: crash, name: AssertionError, message: expected size N==N}
expect:
  cpu torch 2.13: reproduced
  cpu torch 2.11: reproduced
  H100 torch 2.11: reproduced
  H200 torch 2.11: reproduced
checksums: none
