# Every key of the first release's config. It must load, to the same values, in every later one.
model: bundle_1/sources/model.py:build
model_args: {layers: 8}
device: cpu
dtype: bfloat16
sizes:
  video: 0..16384
  audio: {min: 0, max: 1024, step: 8}
  text: [0, 77, 256]
where:
  - video + audio + text >= 64
context_parallel: {sizes: [1, 2], over: [video, audio, text], split: zigzag}
first: {video: 128, audio: 0, text: 0}
inputs:
  - {shape: [video + audio + text, 512], unbacked: [0]}
  - [video, audio, text]
compile: {dynamic: true, fullgraph: true}
guards: dropped
modes: [inference]
threads: 8
settings:
  torch.fx.experimental._config.backed_size_oblivious: true
env: {OMP_PROC_BIND: close}
tolerance: {rtol: 1.0e-3, atol: 1.0e-4}
pins: off
max_graphs: 32
timeout: 60
