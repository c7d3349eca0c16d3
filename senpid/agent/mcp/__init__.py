"""MCP servers: where each runs, and the connection to it."""
