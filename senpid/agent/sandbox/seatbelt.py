"""Confinement on macOS, with sandbox-exec."""

from pathlib import Path

from senpid.agent.sandbox.access import Access, Right
from senpid.agent.sandbox.launch import Launch

PROGRAM = "/usr/bin/sandbox-exec"

_BASE = """(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow ipc-posix-sem pseudo-tty)
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))"""

_DEVICES = '(allow file-write* (literal "/dev/null") (literal "/dev/ptmx") (subpath "/dev/fd"))'

_NETWORK = """(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-inbound network-bind (local ip))
(allow system-socket (socket-domain AF_SYSTEM))
(allow mach-lookup (global-name "com.apple.trustd.agent"))
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd"))"""

_RULES = {
    Right.NONE: "(deny file-read-data file-write* (subpath {0}))",
    Right.READ: "(allow file-read* file-read-data (subpath {0}))\n(deny file-write* (subpath {0}))",
    Right.WRITE: "(allow file-read* file-read-data file-write* (subpath {0}))",
}


def confine(program: str, launch: Launch, access: Access) -> Launch:
    paths: list[Path] = []

    def parameter(path: Path) -> str:
        """Paths stay out of the profile's text, so none can be read as a rule."""
        paths.append(path)
        return f'(param "P{len(paths) - 1}")'

    layers = access.layers()
    rules = [_RULES[right].format(parameter(path)) for path, right in layers]  # the last match wins
    fixed = access.pinned() | {path for path, _ in layers}
    rules += [f"(deny file-write-unlink (literal {parameter(path)}))" for path in sorted(fixed)]
    profile = "\n".join([_BASE, *rules, _DEVICES, _NETWORK if access.network else ""])
    definitions = [f"-DP{number}={path}" for number, path in enumerate(paths)]
    return Launch([program, "-p", profile, *definitions, "--", *launch.argv], launch.cwd, launch.env)
