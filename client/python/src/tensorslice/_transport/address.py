"""What a user may write to name servers. The C++ client follows the same rules."""

import re
from typing import NamedTuple

from .._errors import InvalidArgumentError

# Whether each scheme means TLS, and its port.
_SCHEMES = {"http": (False, 80), "https": (True, 443), "grpc": (False, 50051), "grpcs": (True, 443)}
_BARE_HOST_PORT = 443  # gRPC's own default.
_LOCAL = re.compile(r"local:(?![0-9]*(,|$))")  # A host may be called "local" too.


class Address(NamedTuple):
    target: str  # As gRPC takes it, or a local socket's path.
    uses_tls: bool
    port_is_assumed: bool = False
    is_local: bool = False


def parse_addresses(text: str, wants_tls: bool) -> list[Address]:
    """Parses a list with commas of HOST[:PORT], URLs, and gRPC's own targets such as unix:PATH,
    or else one local:PATH."""
    if not isinstance(text, str):
        raise TypeError(f"an address is a str, not {type(text).__name__}")
    if text.startswith(("ipv4:", "ipv6:")):  # gRPC's own lists.
        return [Address(text, wants_tls)]
    if _LOCAL.match(text.strip()):
        if wants_tls:
            why = "is local, and has no TLS; leave the TLS options out"
            raise InvalidArgumentError(f"the address {text!r} {why}")
        return [Address(text.strip().removeprefix("local:"), uses_tls=False, is_local=True)]
    entries = [entry.strip() for entry in text.strip().removesuffix(",").split(",")]
    if not all(entries):
        why = "is not HOST:PORT, a URL, unix:PATH or local:PATH"
        raise InvalidArgumentError(f"the address {text!r} {why}")
    return [_parse_address(entry, wants_tls) for entry in entries]


def _parse_address(text: str, wants_tls: bool) -> Address:
    if _LOCAL.match(text):
        raise InvalidArgumentError(
            f"the address {text!r} is local, and so cannot be one of several"
        )
    target, uses_tls, port = text, wants_tls, _BARE_HOST_PORT
    scheme, is_url, rest = text.partition("://")
    if is_url and scheme.lower() in _SCHEMES:
        target = rest.removesuffix("/")
        uses_tls, port = _SCHEMES[scheme.lower()]
        if not target or any(mark in target for mark in "/?#@"):
            why = "must have a host, perhaps a port, and nothing else after its scheme"
            raise InvalidArgumentError(f"the address {text!r} {why}")
        if wants_tls and not uses_tls:
            why = "says no TLS, and the options ask for TLS; use https:// or grpcs://"
            raise InvalidArgumentError(f"the address {text!r} {why}")
    if ":" not in target or (target.startswith("[") and target.endswith("]")):
        return Address(f"{target}:{port}", uses_tls, port_is_assumed=True)
    return Address(target, uses_tls)
