# A decoder with a KV cache. Needs `pip install ".[examples]"`.
model: distilgpt2.py:decoder
sizes:
  batch: 1..4
  new: 1..256
  past: 0..1023
  after_prefill: [0, 1]  # the first step of decoding gets the cache in another layout
where:
  - (past == 0 and new >= 2) or (past >= 2 and new == 1)  # prefill, or one step of decoding
  - after_prefill == 0 or 2 <= past <= 256
inputs: distilgpt2.py:inputs
