"""Bundles and torch's cache folders on disk. Nothing here imports torch or runs a pickle."""
