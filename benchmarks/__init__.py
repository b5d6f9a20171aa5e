"""What sealbench itself costs, for `make bench`. See docs/method/performance.md."""
