case: 1
about: >
  baddbmm with symbolic sizes and a bias of the result's shape. One graph serves every size. Twin of
  baddbmm_broadcast.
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
  - sizes: {batch: 3, rows: 7, bias_rows: 7}
failure: {kind: crash, name: AssertionError, message: expected size N==N}
expect:
  cpu torch 2.13: passes
  cpu torch 2.11: passes
  H100 torch 2.11: passes
  H200 torch 2.11: passes
checksums: none
