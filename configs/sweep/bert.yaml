model: architectures.py:bert
sizes: {batch: 1..16, length: 2..128}
inputs:
  input_ids: {shape: [batch, length], values: 5..999}
  attention_mask: {shape: [batch, length], dtype: int64, fill: 1}
compile: {dynamic: true}
