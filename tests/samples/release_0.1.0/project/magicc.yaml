model: model.py:build
device: cpu
threads: 1
sizes: {rows: 1..64}
inputs: [{shape: [rows, 4]}]
compile: {dynamic: true}
settings: {torch._inductor.config.cpp.march: x86-64}
