"""Which account is at the other end of a connection within this machine. Only Linux tells."""

from __future__ import annotations

import ipaddress
import os
import struct
from contextlib import suppress
from pathlib import Path

Address = tuple[str, int]

TABLES = {Path("/proc/net/tcp"): 4, Path("/proc/net/tcp6"): 6}


def can_tell_accounts() -> bool:
    """Tell whether this system lists the account behind each TCP connection."""
    return any(table.exists() for table in TABLES)


def is_own_account(client: Address, server: Address) -> bool:
    """Tell whether this process's account holds the client's end of a connection."""
    for table, version in TABLES.items():
        with suppress(OSError, ValueError), table.open() as lines:
            ends = f" {_kernel_address(client, version)} {_kernel_address(server, version)} "
            for fields in (line.split() for line in lines if ends in line):
                # A socket that has been closed has no inode, and is listed as root's.
                return int(fields[7]) == os.getuid() and fields[9] != "0"
    return False


def _kernel_address(address: Address, version: int) -> str:
    """Write an address as the kernel's table for that version of IP does."""
    host = ipaddress.ip_address(address[0])
    host = getattr(host, "ipv4_mapped", None) or host
    if host.version != version:
        host = ipaddress.IPv6Address(f"::ffff:{host}")
    words = struct.iter_unpack("=I", host.packed)
    return "".join(f"{word:08X}" for (word,) in words) + f":{address[1]:04X}"
