"""Ready-made schemas and repositories."""
