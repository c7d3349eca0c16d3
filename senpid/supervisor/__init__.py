"""The process that is always there: it owns the address, and keeps a backend behind it."""
