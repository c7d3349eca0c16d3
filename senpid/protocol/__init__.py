"""The app-server wire format. Nothing here does I/O."""
