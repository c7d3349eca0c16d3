"""Confinement on macOS, with sandbox-exec."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from senpid.agent.launch import Launch
from senpid.agent.sandbox.access import Access, Right

PROGRAM = "/usr/bin/sandbox-exec"

# `(deny default)` leaves out `process-info*`, through which a command could read the server's environment.
_BASE = """(version 1)
(deny default)
(deny process-info*)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow sysctl-write (sysctl-name "kern.grade_cputype")) ; Java asks about the processor this way
(allow iokit-open (iokit-registry-entry-class "RootDomainUserClient"))
(allow ipc-posix-sem pseudo-tty)
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow mach-lookup (global-name "com.apple.PowerManagement.control"))"""

# A command may write to the terminals that it opens itself, but not to the user's.
_DEVICES = """(allow file-write* (literal "/dev/null") (literal "/dev/tty") (literal "/dev/ptmx") (subpath "/dev/fd"))
(deny file-read-data (regex #"^/dev/ttys[0-9]+$"))
(allow file-read-data file-write* (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (literal "/dev/tty") (literal "/dev/ptmx") (regex #"^/dev/ttys[0-9]+$"))"""

_NETWORK_SERVICES = (
    *("SystemConfiguration.configd", "SystemConfiguration.DNSConfiguration", "networkd"),  # routes and DNS
    *("trustd.agent", "ocspd", "SecurityServer"),  # certificates
    *("bsd.dirhelper", "system.opendirectoryd.membership"),  # the cache folder that those use
)
_NETWORK = """(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-inbound network-bind (local ip))
(allow system-socket (require-all (socket-domain AF_SYSTEM) (socket-protocol 2)))
""" + "\n".join(f'(allow mach-lookup (global-name "com.apple.{name}"))' for name in _NETWORK_SERVICES)

_SERVE_LOCALLY = '(allow network-bind network-inbound (local tcp "localhost:*"))'

_RULES = {
    Right.NONE: "(deny file-read-data file-write* (subpath {0}))",
    Right.READ: "(allow file-read* file-read-data (subpath {0}))\n(deny file-write* (subpath {0}))",
    Right.WRITE: "(allow file-read* file-read-data file-write* (subpath {0}))",
}


def confine(program: str, launch: Launch, access: Access, ports: Sequence[int] = ()) -> Launch:
    """With no network, a command can still serve on the loopback, and connect to these `ports` there."""
    paths: list[Path] = []

    def parameter(path: Path) -> str:
        """Paths stay out of the profile's text, so none can be read as a rule."""
        paths.append(path)
        return f'(param "P{len(paths) - 1}")'

    layers = access.layers()
    rules = [_RULES[right].format(parameter(path)) for path, right in layers]  # the last match wins
    fixed = access.pinned(layers) | {path for path, _ in layers}
    rules += [f"(deny file-write-unlink (literal {parameter(path)}))" for path in sorted(fixed)]
    loopback = [_SERVE_LOCALLY, *(f'(allow network-outbound (remote tcp "localhost:{port}"))' for port in ports)]
    profile = "\n".join([_BASE, *rules, _DEVICES, *([_NETWORK] if access.network else loopback)])
    definitions = [f"-DP{number}={path}" for number, path in enumerate(paths)]
    return replace(launch, argv=[program, "-p", profile, *definitions, "--", *launch.argv])
