"""One thin module for each command: its flags, the call that does the work, and the output."""
