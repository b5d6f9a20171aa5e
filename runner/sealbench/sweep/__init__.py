"""A sweep: preparing it, its rounds, stopping and resuming."""
