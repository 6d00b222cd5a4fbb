"""One module for each command. A workflow returns a report and prints nothing."""
