"""Why a frame was traced again, cut by a graph break or refused by a cache. `run` and `explain` share all of it."""
