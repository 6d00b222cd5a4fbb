"""What `bench` and a whole process that it times tell each other. A timed service imports this, so it is small."""

VARIABLE = "MAGICC_STOPWATCH"  # JSON: the contender, the requests to send, and the folder for each process's answer
