"""Bringing a database in line with the declared schemas."""
