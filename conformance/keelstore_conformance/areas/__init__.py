"""The checks, one module to an area."""
