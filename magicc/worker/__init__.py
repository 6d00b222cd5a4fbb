"""In child processes: build the model and its inputs, call it, and compare it with eager."""
