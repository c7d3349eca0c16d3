"""The private record of an installed service. Flags are kept here, as a backend's command can hold a secret."""

import json

import msgspec

from senpid.errors import ConfigError
from senpid.instance.files import make_private_folder, write_private
from senpid.instance.paths import Instance
from senpid.protocol.types import Json
from senpid.service.places import record_file

FORMAT = 1


class Installation(msgspec.Struct, frozen=True):
    manager: str
    label: str
    folder: str
    python: str
    environment: dict[str, str]
    flags: Json
    format: int = FORMAT


def read_installation(instance: Instance) -> Installation | None:
    path = record_file(instance)
    try:
        found = msgspec.convert(json.loads(path.read_bytes()), Installation)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        hint = f"delete it, and run {instance.command('service install')}"
        raise ConfigError(f"the service record {path} is damaged: {error}", hint) from None
    if found.format != FORMAT:
        raise ConfigError(f"the service record {path} is from a newer senpid", "upgrade this one")
    return found


def installed_flags(instance: Instance) -> Json:
    installation = read_installation(instance)
    return installation.flags if installation else {}


def write_installation(instance: Instance, installation: Installation) -> None:
    make_private_folder(instance.folder)
    write_private(record_file(instance), json.dumps(msgspec.structs.asdict(installation), indent=2).encode())
