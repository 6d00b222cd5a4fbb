"""A worker process: it builds the model and its inputs, and answers the parent's jobs."""
