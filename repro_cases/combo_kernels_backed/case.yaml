case: 1
about: >
  The combo settings of combo_kernels_unbacked with plain ints, whose symbols have values to benchmark with.
needs: cuda
config:
  model: model.py:Experts
  sizes: {video: 0..4096, audio: 0..512, text: 0..512}
  where: [video + audio + text >= 8]
  inputs:
    - {shape: [video + audio + text, 64]}
    - [video, audio, text]
  compile: {dynamic: true, fullgraph: true}
  settings:
    torch._inductor.config.combo_kernels: true
    torch._inductor.config.benchmark_combo_kernel: true
calls:
  - sizes: {video: 60, audio: 21, text: 20}
failure: {kind: compile-error, message: Cannot convert symbols to int}
expect:
  H100 torch 2.11: passes
  H200 torch 2.11: passes
checksums: none
