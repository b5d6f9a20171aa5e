"""The pilot: short runs before the first round, which find how large the client must be."""
