"""Serve AOTInductor packages. Nothing here imports Dynamo, Inductor, Triton or sympy."""
