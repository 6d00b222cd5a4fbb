model: project/model.py:build
devise: cpu
inputs: []
