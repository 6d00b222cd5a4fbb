model: model.py:build
device: cpu
threads: 1
sizes: {rows: [3, 5]}
inputs: [{shape: [rows, 8]}]
modes: [train]
env: {TORCH_HUB_TOKEN: token-in-the-config}
