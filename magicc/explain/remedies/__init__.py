"""`magicc fix`: changes to a config that save graphs or remove an assumption."""
