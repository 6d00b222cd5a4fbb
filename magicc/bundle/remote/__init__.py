"""Bundles at a URL: packing, pushing, pulling, and `warm --remote`."""
