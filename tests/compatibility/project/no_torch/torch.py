raise ImportError("a machine without torch")
