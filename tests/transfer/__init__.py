"""Import, export, query and copy."""
