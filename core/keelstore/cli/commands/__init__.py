"""The built-in commands. Each module defines the one that it is named for."""
