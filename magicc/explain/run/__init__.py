"""`magicc run`: watch a command, and report each compile."""
