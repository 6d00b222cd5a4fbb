model: architectures.py:wan
sizes:
  frames: 2..6
  height: {min: 4, max: 16, step: 2}
  width: {min: 4, max: 16, step: 2}
inputs:
  hidden_states: {shape: [1, 16, frames, height, width]}
  timestep: {shape: [1], values: 0..999}
  encoder_hidden_states: {shape: [1, 7, 4096]}
  return_dict: false
compile: {dynamic: true}
