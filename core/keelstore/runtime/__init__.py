"""Sessions, blocks, retries and repositories: all that runs a plan."""
