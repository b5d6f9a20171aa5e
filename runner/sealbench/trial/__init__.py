"""One trial: a server under load or a job, with its probes and counters."""
