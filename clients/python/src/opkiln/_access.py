"""Tokens and certificates, and what a failed handshake says about them."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import grpc

from opkiln._errors import Error

# A file's path, or its contents.
Pem: TypeAlias = str | os.PathLike[str] | bytes

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
# A key with a password has another label, or headers that hold a hyphen.
_KEY = re.compile(r"-----BEGIN ((?:RSA |EC )?PRIVATE KEY)-----[^-]+-----END \1-----")

# gRPC says why a handshake failed only in OpenSSL's words. The first match counts.
_CAUSES = {
    "WRONG_VERSION_NUMBER": "the server does not seem to use TLS; connect without it",
    "has expired|not yet valid": "the server's certificate has expired, or is not valid yet",
    "CERTIFICATE_VERIFY_FAILED": (
        "the server's certificate is not trusted; give the authority that signed it as root_cert"
    ),
    "Hostname Verification|Peer name": "the server's certificate is for another host name",
    "create security handshaker": (
        "a certificate is damaged, or client_key is not the key of client_cert"
    ),
}
_HUNG_UP = re.compile("Socket closed|reset by peer|Broken pipe|End of TCP|_ALERT_", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Access:
    """The token and the TLS arguments of `connect`."""

    token: str | None
    tls: bool
    root_cert: Pem | None
    client_cert: Pem | None
    client_key: Pem | None

    def metadata(self) -> tuple[tuple[str, str], ...]:
        token = os.environ.get("OPKILN_TOKEN", "") if self.token is None else self.token
        # A token read from a file may start with a byte-order mark, and end in a newline.
        token = token.removeprefix("\ufeff").strip()
        if not re.fullmatch("[!-~]*", token):
            raise _invalid("the token is not one word of printable ASCII")
        return (("authorization", f"Bearer {token}"),) if token else ()

    def credentials(self) -> grpc.ChannelCredentials | None:
        """The channel's credentials, or None without TLS."""
        if not self._uses_tls():
            return None
        roots = chain = key = None
        if self.root_cert is not None:
            roots = _read_blocks("root_cert", self.root_cert, _CERTIFICATE)
        if self.client_cert is not None:
            chain = _read_blocks("client_cert", self.client_cert, _CERTIFICATE)
            if self.client_key is None:
                key = _read_blocks("client_key is missing, and client_cert", self.client_cert, _KEY)
            else:
                key = _read_blocks("client_key", self.client_key, _KEY)
        elif self.client_key is not None:
            raise _invalid("client_key needs client_cert")
        return grpc.ssl_channel_credentials(roots, key, chain)

    def likely_cause(self, details: str) -> str | None:
        """Guesses the cause of a failure to connect from gRPC's message."""
        for symptom, cause in _CAUSES.items():
            if re.search(symptom, details):
                return cause
        if not _HUNG_UP.search(details):
            return None
        if not self._uses_tls():
            return "the server hung up; if it uses TLS, give root_cert or tls=True"
        if self.client_cert is None:
            return "the server hung up; it may want client_cert and client_key, or not use TLS"
        return "the server hung up; it may not trust client_cert, or not use TLS"

    def _uses_tls(self) -> bool:
        pems = self.root_cert, self.client_cert, self.client_key
        return self.tls or any(pem is not None for pem in pems)


def _read_blocks(argument: str, pem: Pem, block: re.Pattern[str]) -> bytes:
    """The PEM blocks of one kind. gRPC would take any bytes, and then fail each handshake."""
    blocks = [found[0] for found in block.finditer(_read_text(argument, pem))]
    if not blocks:
        wanted = "private key without a password" if block is _KEY else "certificate"
        raise _invalid(f"{argument} holds no PEM {wanted}")
    lines = [line.strip() for line in "\n".join(blocks).splitlines()]
    return "".join(f"{line}\n" for line in lines if line).encode()


def _read_text(argument: str, pem: Pem) -> str:
    if isinstance(pem, str) and "-----BEGIN" in pem:
        return pem  # As a path it would fail, with a key in the message.
    try:
        data = pem if isinstance(pem, bytes) else Path(pem).read_bytes()
    except OSError as error:
        raise _invalid(f"cannot read {argument}: {error}") from None
    return data.decode(json.detect_encoding(data), errors="replace")


def _invalid(message: str) -> Error:
    return Error(grpc.StatusCode.INVALID_ARGUMENT, message)
