"""Every use of a private torch name. `patches.py` lists those that are replaced."""
