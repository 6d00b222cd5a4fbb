# With command.yaml, every key that a config can have.
$schema: schema.json
x-width: &width 4
model: every_key.py:build
model_args: {width: *width}
device: cpu
dtype: fp64
sizes:
  video: 16..1k
  audio: {min: 8, max: 30, step: 8}
  text: [2, 77]
where: video + audio >= 32
context_parallel: {sizes: [1, 2], over: [video, audio], split: padded, collectives: false}
first: {video: 128, audio: 8, text: 77}
inputs:
  x: {shape: [video + audio, 4], dynamic: [0], requires_grad: true}
  ids: {shape: [text], values: 0..text - 1, unbacked: [0]}
  mask: {shape: [], dtype: bool, fill: true}
  options: [{constant: mean}, null, true]
compile: {backend: eager, dynamic: true, fullgraph: true, disable: false}
guards: kept
modes: [inference, train]
threads: 1
settings: {torch._dynamo.config.recompile_limit: 32}
env: {REGION: north, SERVICE_TOKEN: made-up}
tolerance: {rtol: 1.0e-3, atol: 1.0e-4}
pins: auto
max_graphs: 8
timeout: 600
ignore:
  - {code: zero-one, place: "every_key.py:10", reason: the gateway pads every batch}
