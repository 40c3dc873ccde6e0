"""A tour of a domain, for a first look."""
