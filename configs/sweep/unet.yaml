model: architectures.py:unet
sizes:
  height: {min: 8, max: 64, step: 4}
  width: {min: 8, max: 64, step: 4}
inputs:
  sample: {shape: [2, 4, height, width]}
  timestep: {shape: [2], values: 0..999}
  encoder_hidden_states: {shape: [2, 7, 24]}
compile: {dynamic: true}
