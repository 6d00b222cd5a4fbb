# An image encoder, for any batch and image size. Needs `pip install ".[examples]"`.
model: pretrained.py:load
model_args: {kind: AutoModel, name: facebook/dinov2-small}
sizes:
  batch: 1..4
  height: {min: 112, max: 336, step: 14}
  width: {min: 112, max: 336, step: 14}
inputs:
  pixel_values: {shape: [batch, 3, height, width]}
