model: architectures.py:gemma3
sizes: {batch: 2..8, length: 2..64}
inputs:
  input_ids: {shape: [batch, length], values: 5..999}
  use_cache: false
compile: {dynamic: true}
