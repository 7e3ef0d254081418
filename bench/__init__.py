"""Benchmarks; run them with `python -m bench`."""
