"""In the user's process. This is on a service's start-up path, so it imports as little as it can."""
