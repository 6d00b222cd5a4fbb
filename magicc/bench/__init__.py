"""`magicc bench`: the contenders and their timing."""
