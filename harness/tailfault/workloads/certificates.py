"""A workload's own authorities and client certificate: checked before the run, and kept as text.

A worker may be on another machine, so it is given their content and never their paths.
"""

import os
import re
import ssl
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tailfault.errors import BadInput
from tailfault.inputs.files import InputFile

MAX_FILE_BYTES = 2_000_000

_PEM_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----(?:(?!-----)[ -~\s])*+-----END \1-----", re.ASCII)
_STARTS_AS_DER = (b"\x30\x81", b"\x30\x82")


@dataclass(frozen=True, repr=False)
class Certificates:
    """In PEM. With no `authorities`, those of the system or of SSL_CERT_FILE are trusted."""

    authorities: str | None = None
    chain: str | None = None
    key: str | None = None

    def context(self) -> ssl.SSLContext:
        """Always verifies the server. Raises ssl.SSLError."""
        context = ssl.create_default_context(cadata=self.authorities)
        if self.chain:
            _load_identity(context, f"{self.chain}{self.key}".encode())
        return context


def read_certificates(
    ca_file: Path | None, client_cert: Path | None, client_key: Path | None
) -> Certificates:
    authorities = chain = key = None
    if ca_file:
        authorities = _certificates_in(ca_file)
    if client_cert:
        key_file = client_key or client_cert
        chain, key = _certificates_in(client_cert), _key_in(key_file)
        try:
            _load_identity(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), f"{chain}{key}".encode())
        except ssl.SSLError as error:
            cause = (error.reason or "the key is damaged").lower().replace("_", " ")
            raise BadInput(
                f"{key_file}: this key does not work with the certificate in {client_cert.name} ({cause})"
            ) from None
    return Certificates(authorities, chain, key)


def _certificates_in(path: Path) -> str:
    found = "".join(_blocks_in(path, "CERTIFICATE"))
    if not found:
        raise BadInput(f"{path}: there is no certificate in this file; it should hold BEGIN CERTIFICATE")
    try:
        ssl.create_default_context(cadata=found)
    except ssl.SSLError:
        raise BadInput(f"{path}: a certificate in this file is damaged; export it again") from None
    return found


def _key_in(path: Path) -> str:
    found = _blocks_in(path, "PRIVATE KEY")
    if not found:
        raise BadInput(f"{path}: there is no private key in this file; name the key's file in `client_key`")
    if "ENCRYPTED PRIVATE KEY-----" in found[0] or "Proc-Type: 4,ENCRYPTED" in found[0]:
        raise BadInput(f"{path}: this key needs a passphrase; write a copy without one with `openssl pkey`")
    return found[0]


def _blocks_in(path: Path, label: str) -> list[str]:
    file = InputFile.at(path, MAX_FILE_BYTES)
    if file.read().startswith(_STARTS_AS_DER):
        raise BadInput(f"{path}: this is DER or PKCS #12; convert it to PEM with openssl")
    blocks = (block for block in _PEM_BLOCK.finditer(file.read_text()) if block[1].endswith(label))
    return ["".join(f"{line.strip()}\n" for line in block[0].split("\n") if line.strip()) for block in blocks]


def _load_identity(context: ssl.SSLContext, pem: bytes) -> None:
    """Python takes a key only by a file's name. On Linux that file is in memory, and never on a disk."""
    if sys.platform == "linux" and Path("/proc/self/fd").is_dir():
        with os.fdopen(os.memfd_create("identity"), "wb", buffering=0) as memory:
            memory.write(pem)
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}")
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as private:
            private.write(pem)
            context.load_cert_chain(private.name)
