case: 1
about: >
  The calls of triton_zero_tokens, with plain ints and backed_size_oblivious in place of the carrier.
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
    torch.fx.experimental._config.backed_size_oblivious: true
calls:
  - sizes: {video: 128, audio: 0, text: 0}
  - sizes: {video: 60, audio: 21, text: 20}
failure: {kind: crash, name: ZeroDivisionError}
expect:
  H100 torch 2.11: passes
  H200 torch 2.11: passes
checksums: none
