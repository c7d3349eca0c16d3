"""The one error of this package."""


class McpFailure(Exception):
    """A server did not start, or a call got no result."""
