"""The five domains, each on every backend."""
