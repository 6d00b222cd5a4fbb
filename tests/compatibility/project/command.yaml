command: {run: [python, serve.py, 5], cwd: project, region: Block.forward}
device: cuda:0
gpu_indices: 0..1
sizes: {rows: 2..64}
context_parallel: {sizes: 2, over: rows, collectives: true}
inputs: [{shape: [rows, 4]}, {per_rank: rows}]
