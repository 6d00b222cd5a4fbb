model: architectures.py:dinov2
sizes:
  batch: 2..4
  height: {min: 28, max: 224, step: 14}
  width: {min: 28, max: 224, step: 14}
inputs:
  pixel_values: {shape: [batch, 3, height, width]}
compile: {dynamic: true}
