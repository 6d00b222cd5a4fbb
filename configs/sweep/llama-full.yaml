model: architectures.py:llama
model_args: {full: true}
device: cuda
sizes: {batch: 2..8, length: 2..512}
inputs:
  input_ids: {shape: [batch, length], values: 5..30000}
  use_cache: false
compile: {dynamic: true}
