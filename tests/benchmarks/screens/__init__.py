"""The screens of docs/examples/observability.py, as each contender would best write them."""
