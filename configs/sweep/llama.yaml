model: architectures.py:llama
sizes: {batch: 2..8, length: 2..512}
inputs:
  input_ids: {shape: [batch, length], values: 5..999}
  use_cache: false
compile: {dynamic: true}
