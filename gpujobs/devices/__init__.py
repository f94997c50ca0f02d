"""Devices: which they are, what their sensors read, and their limits."""
