"""Offers the domains by name, and their commands."""
