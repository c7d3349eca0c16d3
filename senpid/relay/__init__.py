"""Carries frames between clients and the backend, and hides the backend's restarts from them."""
