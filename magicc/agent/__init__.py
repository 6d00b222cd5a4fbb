"""What runs inside a worker or the user's program: the observer of compiles, the jobs and the recorder."""
