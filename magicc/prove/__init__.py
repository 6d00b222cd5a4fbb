"""Cover the declared range with graphs: `plan`, `warm` and `validate`."""
