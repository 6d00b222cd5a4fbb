case: 1
about: >
  To benchmark a combo kernel, Inductor needs a number for each size, and an unbacked size has none. Only the
  first two settings matter; the rest are there for --bisect to rule out. Twin: combo_kernels_backed.
needs: cuda
config:
  model: model.py:Experts
  sizes: {video: 0..4096, audio: 0..512, text: 0..512}
  where: [video + audio + text >= 8]
  inputs: model.py:inputs
  compile: {dynamic: true, fullgraph: true}
  settings:
    torch._inductor.config.combo_kernels: true
    torch._inductor.config.benchmark_combo_kernel: true
    torch._inductor.config.epilogue_fusion: false
    torch._inductor.config.shape_padding: false
    torch._inductor.config.max_fusion_size: 48
    torch._inductor.config.comment_origin: true
    torch._inductor.config.reorder_for_locality: false
    torch._dynamo.config.recompile_limit: 16
calls:
  - sizes: {video: 60, audio: 21, text: 20}
failure: {kind: compile-error, message: Cannot convert symbols to int}
expect:
  H100 torch 2.11: reproduced
  H200 torch 2.11: reproduced
checksums: none
