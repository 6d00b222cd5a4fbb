case: 1
about: >
  Under strict shapes a dynamic dimension never broadcasts, even when it is 1. An unbacked dimension is strict
  in this way: the graph takes the bias to have as many rows as the result, so a bias of one row, which eager
  accepts, breaks the guards of the very call that compiles it. Twin: baddbmm_no_broadcast.
config:
  model: model.py:build
  sizes: {batch: 1..64, rows: 1..512, bias_rows: 1..512}
  where: [bias_rows == rows or bias_rows == 1]
  inputs:
    - {shape: [batch, bias_rows, 24], unbacked: [1]}
    - {shape: [batch, rows, 16]}
    - {shape: [batch, 16, 24]}
  compile: {dynamic: true, fullgraph: true}
  settings:
    torch._inductor.config.cpp.vec_isa_ok: true  # only skips a slow probe of the CPU
calls:
  - sizes: {batch: 3, rows: 7, bias_rows: 1}
failure: {kind: compile-error, message: Guard failed on the same frame it was created}
expect:
  cpu torch 2.13: reproduced
  cpu torch 2.11: reproduced
  H100 torch 2.11: reproduced
  H200 torch 2.11: reproduced
checksums: none
