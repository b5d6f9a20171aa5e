"""What the target did during a measured window. See docs/reference/counters.md."""
