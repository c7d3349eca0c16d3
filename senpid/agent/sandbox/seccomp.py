"""The system call filter that keeps a sandboxed command away from the host's Unix sockets.

Neither a read-only mount nor a network namespace stops a connection to a socket file, and a filter
cannot read the address given to connect(). So it refuses to make any socket that could be aimed.
"""

import errno
import functools
import socket
import struct
from typing import NamedTuple


class Abi(NamedTuple):
    audit_arch: int
    socket: int
    socketpair: int
    keyring: tuple[int, ...]  # add_key, request_key, keyctl


ABIS = {
    "x86_64": Abi(0xC000003E, 41, 53, (248, 249, 250)),
    "aarch64": Abi(0xC00000B7, 198, 199, (217, 218, 219)),
}

_IO_URING = (425, 426, 427)  # its operations make sockets without passing the filter
_X32_CALLS = 0x40000000
_AF_NETLINK = 16  # getaddrinfo() and getifaddrs() use it
_SOCKET_TYPE_MASK = 0xF

# Classic BPF, from linux/bpf_common.h and linux/seccomp.h.
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _ERRNO, _KILL = 0x7FFF0000, 0x00050000, 0x80000000


def _op(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_true, skip_if_false, value)


def _when(value: int, *body: bytes, test: int = _IF_EQUAL) -> bytes:
    """Run `body`, which must return, if the loaded word passes the test."""
    code = b"".join(body)
    return _op(test, value, 0, len(code) // 8) + code


@functools.cache
def program(abi: Abi) -> bytes:
    allow = _op(_RETURN, _ALLOW)
    refuse = _op(_RETURN, _ERRNO | errno.EPERM)
    absent = _op(_RETURN, _ERRNO | errno.ENOSYS)
    kill = _op(_RETURN, _KILL)
    native = _when(
        abi.audit_arch,
        _op(_LOAD, _NUMBER),
        _when(_X32_CALLS, absent, test=_IF_AT_LEAST),
        *(_when(number, absent) for number in (*_IO_URING, *abi.keyring)),
        _when(
            abi.socket,
            _op(_LOAD, _FIRST_ARGUMENT),
            *(_when(family, allow) for family in (socket.AF_INET, socket.AF_INET6, _AF_NETLINK)),
            refuse,
        ),
        _when(  # either end of a datagram pair could send to any address
            abi.socketpair,
            _op(_LOAD, _SECOND_ARGUMENT),
            _op(_AND, _SOCKET_TYPE_MASK),
            *(_when(kind, allow) for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)),
            refuse,
        ),
        allow,
    )
    return _op(_LOAD, _ARCH) + native + kill  # another ABI has other numbers for the same calls
