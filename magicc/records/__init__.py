"""Frozen dataclasses that cross a process boundary or go to disk, with their JSON codec."""
