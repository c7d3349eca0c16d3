"""Carries frames between clients and the backend, and hides the backend's restarts from them.

Nothing here does I/O or reads a clock of its own: connections, time and storage are passed in.
"""
