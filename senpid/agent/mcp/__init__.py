"""MCP servers, each shared by all threads."""
