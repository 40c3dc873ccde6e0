"""Recording the changes to a table, and reading them in one order."""
