"""Carries frames between clients and the backend, and hides the backend's restarts from them.

`relay.py` is the only entry, and explains how the parts fit. Nothing here does I/O or reads a clock.
"""
