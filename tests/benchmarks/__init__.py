"""Benchmarks. Run them with `tox -e bench`."""
