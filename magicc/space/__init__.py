"""The declared range of requests, and searches in it."""
