# An image classifier, for any batch and image size. Needs `pip install ".[examples]"`.
model: pretrained.py:load
model_args: {kind: AutoModelForImageClassification, name: microsoft/resnet-50}
sizes:
  batch: 1..8
  height: {min: 128, max: 384, step: 32}
  width: {min: 128, max: 384, step: 32}
inputs:
  pixel_values: {shape: [batch, 3, height, width]}
