"""Tiny seeded decoders in the forms that exporters write, run with state."""
