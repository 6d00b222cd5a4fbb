"""The subcommands of `magicc cache`. Only `pull` and `key` start torch, and then in a child."""
