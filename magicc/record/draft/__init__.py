"""From recorded calls to a config that declares them."""
