"""The case format, failure signatures, the shrinker and the bisector."""
