"""Describing entities and their tables."""
