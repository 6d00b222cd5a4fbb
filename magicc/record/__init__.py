"""Recordings of a program's compiled calls, and the configs drafted from them."""
