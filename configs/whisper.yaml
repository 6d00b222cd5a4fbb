# A speech model on 30 seconds of audio and the text so far. Needs `pip install ".[examples]"`.
model: pretrained.py:load
model_args: {kind: AutoModelForSpeechSeq2Seq, name: openai/whisper-tiny}
sizes:
  batch: 1..4
  tokens: 1..448
inputs:
  input_features: {shape: [batch, 80, 3000]}
  decoder_input_ids: {shape: [batch, tokens], values: 0..50256}
tolerance: {atol: 0.001}  # logits near 0 are sums of much larger terms
