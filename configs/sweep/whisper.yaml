model: architectures.py:whisper
sizes: {batch: 2..4, tokens: 2..64}
inputs:
  input_features: {shape: [batch, 80, 100]}
  decoder_input_ids: {shape: [batch, tokens], values: 5..999}
  use_cache: false
compile: {dynamic: true}
