"""Benchmarks: `pytest bench` for speed, and the modules here for accuracy and memory."""
