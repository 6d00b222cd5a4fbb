case: 1
about: >
  Autotuning at compile time runs kernels on made-up inputs, and must guess the unbacked sizes. That has been
  reported to access memory illegally. A model this small is not known to show it, so where this passes, that
  is what it expects. Twin: autotune_at_compile_time_off.
needs: cuda
config:
  model: model.py:Experts
  sizes: {video: 0..4096, audio: 0..512, text: 0..512}
  where: [video + audio + text >= 8]
  inputs: model.py:inputs
  compile: {dynamic: true, fullgraph: true}
  settings:
    torch._inductor.config.triton.autotune_at_compile_time: true
calls:
  - sizes: {video: 60, audio: 21, text: 20}
  - sizes: {video: 4000, audio: 300, text: 77}
failure: {kind: crash, name: IllegalAddress}
expect:
  H100 torch 2.11: passes
  H200 torch 2.11: passes
checksums: none
