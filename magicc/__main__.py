"""`python -m magicc`."""

from magicc.cli import main

main(prog_name="magicc")
