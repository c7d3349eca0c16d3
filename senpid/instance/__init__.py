"""What an instance keeps on disk. `status` imports this package, so its imports stay light."""

from senpid.instance.paths import Instance

__all__ = ["Instance"]
