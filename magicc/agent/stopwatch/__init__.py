"""The processes that `magicc bench` times."""
