"""What a trial runs on: a host's private network and cores, its client, and the way between them."""
