# A real Hugging Face model in torch.compile's default mode. Needs `pip install ".[examples]"`.
model: minilm.py:encoder
sizes:
  batch: 1..64
  length: 1..512
inputs:
  input_ids: {shape: [batch, length], dtype: int64, values: 0..30521}
  attention_mask: {shape: [batch, length], dtype: int64, fill: 1}
