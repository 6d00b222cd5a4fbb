model: model.py:Block
device: cpu
threads: 1
sizes: {n: 2..64}
inputs: [{shape: [n, 4]}]
