model: architectures.py:vae
sizes: {height: 4..32, width: 4..32}
inputs:
  sample: {shape: [1, 4, height, width]}
compile: {dynamic: true}
