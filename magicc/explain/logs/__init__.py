"""`magicc explain`: what a log, a recording or a report says of a job that has already run."""
