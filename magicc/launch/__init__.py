"""Start, time out and reap worker processes."""
