"""A call becomes a plan. Nothing here reads or writes."""
