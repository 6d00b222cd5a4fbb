# Unbacked sizes give one graph. On a GPU with torch 2.11 it crashes at 0 tokens, which inspect-guards finds.
model: carrier.py:Carried
sizes:
  video: 0..100000
  audio: 0..4096
  text: 0..512
where:
  - video + audio + text >= 8
context_parallel: {sizes: [1, 2, 4, 8], over: [video, audio, text], split: contiguous}
first: {video: 128, audio: 20, text: 12}
inputs: carrier.py:inputs
compile: {fullgraph: true}
