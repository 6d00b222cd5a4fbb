model: architectures.py:t5
sizes: {batch: 2..8, length: 2..128}
inputs:
  input_ids: {shape: [batch, length], values: 5..999}
  attention_mask: {shape: [batch, length], dtype: int64, fill: 1}
compile: {dynamic: true}
