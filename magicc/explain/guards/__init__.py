"""`magicc inspect-guards`: what a graph assumes that the declared range violates."""
