"""The `senpid` command: click commands and their output."""
