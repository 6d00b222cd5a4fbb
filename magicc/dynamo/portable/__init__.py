"""Dynamo's guards, bytecode and graphs in a form that another process can check and use."""
