"""What a server's address says, in any spelling that gRPC takes."""

import ipaddress
import re
from urllib.parse import unquote

import grpc

from opkiln._errors import Error


def port_of(target: str) -> int | None:
    """The TCP port, if the target names one."""
    port = re.search(r":(\d+)$", target)
    return int(port[1]) if port and not target.startswith(("unix:", "unix-abstract:")) else None


def unix_address_of(target: str) -> str | None:
    """The address of a Unix socket as `socket.connect` takes it, if the target is one."""
    scheme, _, name = target.partition(":")
    name = unquote(name.removeprefix("//"))
    return {"unix": name, "unix-abstract": f"\0{name}"}.get(scheme)


def check_port(target: str) -> None:
    """Refuses a port over 65535. gRPC would wrap it, and send the token to another port."""
    if (port_of(target) or 0) > 65535:
        raise Error(grpc.StatusCode.INVALID_ARGUMENT, f"the port of {target} is over 65535")


def is_this_host(target: str) -> bool:
    """Whether the target is on this host, judged without a DNS lookup."""
    if target.startswith(("unix:", "unix-abstract:")):
        return True
    host = re.sub(r"^(dns|ipv4|ipv6):(.*/)?", "", target).partition(",")[0]
    if host.startswith("["):
        host = host[1:].partition("]")[0]
    elif host.count(":") == 1:
        host = host.partition(":")[0]
    host = host.removesuffix(".").lower()
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified
