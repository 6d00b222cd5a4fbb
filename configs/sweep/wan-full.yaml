model: architectures.py:wan
model_args: {full: true}
device: cuda
sizes:
  frames: 1..21
  height: {min: 32, max: 104, step: 2}
  width: {min: 32, max: 104, step: 2}
where: height * width <= 6240
first: {frames: 5, height: 40, width: 64}
inputs:
  hidden_states: {shape: [1, 16, frames, height, width], dtype: bfloat16}
  timestep: {shape: [1], values: 0..999}
  encoder_hidden_states: {shape: [1, 512, 4096], dtype: bfloat16}
  return_dict: false
compile: {dynamic: true}
