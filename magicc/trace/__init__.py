"""What was compiled and called, as plain data. Nothing here imports torch."""
