"""What a command does, where that is not a sweep or a report."""
