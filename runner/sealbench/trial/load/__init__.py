"""Driving a started server: single runs, curves and searches, and which side is the bottleneck."""
