model: architectures.py:clip
sizes: {texts: 2..8, length: 2..77, images: 2..8}
inputs:
  input_ids: {shape: [texts, length], values: 5..999}
  pixel_values: {shape: [images, 3, 32, 32]}
compile: {dynamic: true}
