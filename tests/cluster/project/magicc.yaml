model: model.py:build
sizes: {n: 0..200}
inputs: [{shape: [n, 4]}]
compile: {dynamic: true, fullgraph: true}
device: cpu
threads: 1
