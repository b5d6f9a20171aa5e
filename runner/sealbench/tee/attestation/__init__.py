"""Collecting evidence, completing it with the vendors' certificates, and verifying it."""
