"""A report as terminal text or JSON."""
