"""Read torch's cache folders, and the files that magicc keeps beside their entries."""
