"""Cases: saving, replaying, shrinking, bisecting and exporting a failure."""
