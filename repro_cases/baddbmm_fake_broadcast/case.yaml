case: 1
about: >
  The call of baddbmm_fake_no_broadcast with a bias of one row. The shape rule must then expand it to symbolic
  sizes, and that still fails.
config:
  model: model.py:build
  inputs: []
  compile: false
calls:
  - {}
failure: {kind: model-error, message: SymIntArrayRef expected to contain only concrete integers}
expect:
  cpu torch 2.13: reproduced
  cpu torch 2.11: reproduced
  H100 torch 2.11: reproduced
  H200 torch 2.11: reproduced
checksums: none
