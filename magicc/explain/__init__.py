"""Why a program recompiles or misses the cache, and what to do about it."""
