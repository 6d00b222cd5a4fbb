"""`run --record`, inside the program: write down each compiled call."""
