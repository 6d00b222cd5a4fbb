model: architectures.py:flux
sizes: {patches: 4..256, words: 2..77}
inputs:
  hidden_states: {shape: [1, patches, 64], dtype: bfloat16}
  encoder_hidden_states: {shape: [1, words, 40], dtype: bfloat16}
  pooled_projections: {shape: [1, 24], dtype: bfloat16}
  timestep: {shape: [1], dtype: bfloat16, values: 0..1}
  img_ids: {shape: [patches, 3], dtype: float32, values: 0..16}
  txt_ids: {shape: [words, 3], dtype: float32, fill: 0}
compile: {dynamic: true}
