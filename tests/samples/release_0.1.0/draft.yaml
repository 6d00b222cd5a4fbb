# Drafted from 4 recorded calls of Block.forward.

# magicc starts this, stops it at the region's first call, and sends the region requests of its own.
command:
  run: [python, serve.py, '5', '17', '17', '100']
  cwd: project
  region: Block.forward

device: cpu

# From the least to the most that was recorded. Widen them to all that production may send.
sizes:
  x_dim0: 5..100

# The first recorded request.
first: {x_dim0: 5}

inputs:
  - {shape: [x_dim0, 4], dtype: float32}

modes: [inference]

# As recorded. A CPU graph is compiled for its thread count.
threads: 1

env:
  ATEN_CPU_CAPABILITY: default
