model: project/model.py:build
device: cpu
threads: 1
sizes: {rows: 1..64}
inputs: [{shape: [rows, 4]}]
compile: {backend: eager, dynamic: true}
guards: dropped
