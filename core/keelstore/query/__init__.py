"""Expressions, and their translation into neutral plans."""
