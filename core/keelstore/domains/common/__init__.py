"""What the domains share. Like them, it uses only the public API."""
