model: branching.py:build
device: cpu
threads: 1
sizes: {rows: 2..64}
first: {rows: 5}
inputs: [{shape: [rows, 4]}]
compile: {backend: eager, dynamic: true}
guards: dropped
