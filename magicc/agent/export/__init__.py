"""Export a model as AOTInductor packages."""
