case: 1
about: >
  With a size carrier no guard excludes a modality of 0 tokens, but launching its Triton kernel divides by
  zero. Twin: triton_zero_tokens_oblivious.
needs: cuda
config:
  model: model.py:Experts
  sizes: {video: 0..4096, audio: 0..512, text: 0..512}
  where: [video + audio + text >= 8]
  inputs: model.py:inputs
  compile: {dynamic: true, fullgraph: true}
calls:
  - sizes: {video: 128, audio: 0, text: 0}
  - sizes: {video: 60, audio: 21, text: 20}
failure: {kind: crash, name: ZeroDivisionError}
expect:
  H100 torch 2.11: reproduced
  H200 torch 2.11: reproduced
checksums: none
