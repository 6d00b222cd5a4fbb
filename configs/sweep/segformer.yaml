model: architectures.py:segformer
sizes:
  height: {min: 32, max: 96, step: 8}
  width: {min: 32, max: 96, step: 8}
inputs:
  pixel_values: {shape: [2, 3, height, width]}
compile: {dynamic: true}
