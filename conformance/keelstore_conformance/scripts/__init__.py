"""Random schemas and calls, written as Python text so that a failure can be read and replayed."""
