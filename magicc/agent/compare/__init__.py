"""Run a model compiled and in eager, and judge one result by the other."""
