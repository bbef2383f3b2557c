"""Benchmarks, each run as `python -m perdure_tools.bench.NAME`."""
