case: 1
about: >
  baddbmm called directly on fake tensors of symbolic sizes. Its shape rule once expanded the bias even if it
  had the right shape, and expand took only numbers. That no longer reproduces, so this case is expected to
  pass.
config:
  model: model.py:build
  inputs: []
  compile: false
calls:
  - {}
failure: {kind: model-error, message: SymIntArrayRef expected to contain only concrete integers}
expect:
  cpu torch 2.13: passes
  cpu torch 2.11: passes
  H100 torch 2.11: passes
  H200 torch 2.11: passes
checksums: none
