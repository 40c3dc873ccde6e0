"""Configuration, transactions, repositories and queries."""
