"""Field types, markers, the generated row functions, `dump` and `load`."""
