"""systemd and launchd integration."""
