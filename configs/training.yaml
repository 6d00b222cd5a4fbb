# A training step and its evaluation pass. `train` compiles and checks the backward graph too.
model: training.py:tagger
sizes:
  tokens: 1..4096
inputs:
  - {shape: [tokens, 64], dtype: float32}
  - {shape: [tokens], dtype: int64, values: 0..9}
modes: [train, inference]
compile: {fullgraph: true}
