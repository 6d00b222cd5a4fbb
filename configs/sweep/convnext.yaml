model: architectures.py:convnext
sizes: {batch: 2..4, height: 32..96, width: 32..96}
inputs:
  pixel_values: {shape: [batch, 3, height, width]}
compile: {dynamic: true}
