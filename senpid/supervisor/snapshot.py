"""All that one supervisor hands to the one that replaces it, as JSON. It holds secrets.

Other releases read it, later and earlier ones. They ignore members that they do not know, so a new member needs
only a default. Raise FORMAT for any other change to these structs, or to those that they hold, and keep reading
the old one.
"""

import msgspec
from msgspec import Struct

from senpid.errors import ConfigError, SenpidError
from senpid.instance.flags import Flags
from senpid.instance.paths import Instance
from senpid.instance.settings import Settings, load_settings
from senpid.protocol.envelope import UNREADABLE
from senpid.protocol.types import Json
from senpid.supervisor.backend import SavedBackend
from senpid.supervisor.resources import SavedResources

FORMAT = 1


class _Header(Struct):
    format: int


class Snapshot(_Header):
    flags: Flags
    config: Json  # as it was when the running settings were read
    foreground: bool
    resources: SavedResources
    backend: SavedBackend
    reexecs: int
    reload_is_due: bool = False

    @property
    def descriptors(self) -> list[int]:
        """Those that must stay open through the exec."""
        process = self.backend.process
        links = (link.descriptor for link in self.backend.links)
        own = (process.output, process.guard.pipe) if process else ()
        return [*self.resources.descriptors, *own, *(descriptor for descriptor in links if descriptor is not None)]

    def settings(self, instance: Instance) -> Settings:
        """The running ones, unless this release words them otherwise, and the config has been mended for it."""
        try:
            settings = load_settings(instance, self.flags, self.config)
        except (ConfigError, msgspec.ValidationError):
            settings = load_settings(instance, self.flags)
        if self.backend.process and settings.kind.name != self.backend.relay.kind_name:
            raise SenpidError(f"it would take the running {self.backend.relay.kind_name} for {settings.kind.name}")
        return settings


def read(descriptor: int) -> Snapshot:
    """This closes the file, which is the end of it."""
    with open(descriptor, "rb") as file:
        file.seek(0)
        return decode(file.read())


def decode(data: bytes) -> Snapshot:
    try:
        if (found := msgspec.json.decode(data, type=_Header).format) != FORMAT:
            raise SenpidError(f"it reads snapshots of format {FORMAT}, and this one has format {found}")
        return msgspec.json.decode(data, type=Snapshot)
    except UNREADABLE as error:
        raise SenpidError(f"it cannot read the snapshot: {error}") from None
