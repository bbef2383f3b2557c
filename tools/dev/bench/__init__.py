"""Benchmarks. They print figures for docs/figures.md, and are not tests."""
