model: architectures.py:wav2vec2
sizes: {batch: 2..4, samples: 400..4000}
inputs:
  input_values: {shape: [batch, samples]}
compile: {dynamic: true}
