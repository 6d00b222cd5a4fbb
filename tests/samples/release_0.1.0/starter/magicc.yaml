# What production sends to the model. magicc compiles whatever this range needs.
model: model.py:build  # FILE:NAME or MODULE:NAME of a function that returns the model
model_args: {width: 32}
device: auto  # CUDA if there is one

# Name each size that varies between requests. Both ends are included.
sizes:
  batch: 1..64  # torch compiles a size of 1 apart from the rest, so this takes two graphs
  length: 2..512

# The model's arguments, in order. A dimension is a number or an expression over the sizes.
inputs:
  - {shape: [batch, length, 32], dtype: float32}

compile: {dynamic: true, fullgraph: true}  # the keywords of torch.compile

# where: [batch * length <= 8192]  # leave out requests that never come
# modes: [inference, train]
