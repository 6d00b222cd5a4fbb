"""The parts that each feature builds its terminal output from."""
