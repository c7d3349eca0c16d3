"""Connections that carry one JSON message at a time, for the supervisor and the built-in server alike."""
