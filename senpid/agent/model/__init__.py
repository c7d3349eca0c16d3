"""Streaming clients for the Responses and Chat Completions APIs."""
