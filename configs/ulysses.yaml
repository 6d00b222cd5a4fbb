# Collectives in the graph. An odd number of tokens gives the ranks unequal shares.
model: ulysses.py:block
sizes:
  tokens: 4..1024
context_parallel: {sizes: [2], over: [tokens], split: contiguous, collectives: true}
inputs:
  - {shape: [tokens, 128], dtype: float32}
  - {per_rank: tokens}
compile: {dynamic: true, fullgraph: true}
