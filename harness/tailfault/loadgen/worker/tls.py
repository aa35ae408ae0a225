"""TLS as a transformation of bytes, so that a connection does its own I/O the same way with it or without."""

import functools
import ssl

from tailfault.loadgen.messages import TlsTerms


@functools.cache
def prepare(terms: TlsTerms) -> tuple[ssl.SSLContext, str]:
    """A verifying context and the server's name. Slow the first time."""
    context = terms.certificates.context()
    context.set_alpn_protocols([terms.alpn])
    return context, terms.server_name


def describe(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the server's certificate was refused: {error.verify_message}"
    return f"TLS failed: {(error.reason or type(error).__name__).lower().replace('_', ' ')}"


class Tls:
    """Its methods raise ssl.SSLError. After any of them, `outgoing` may have bytes for the server."""

    def __init__(self, terms: TlsTerms) -> None:
        context, server_name = prepare(terms)
        self.established = False
        self.closed = False
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, False, server_name)

    def outgoing(self) -> bytes:
        return self._outgoing.read()

    def encrypt(self, plain: bytes) -> bytes:
        self._session.write(plain)
        return self._outgoing.read()

    def decrypt(self, received: bytes) -> bytes:
        """Also moves the handshake on, which the first call begins."""
        self._incoming.write(received)
        pieces = []
        try:
            if not self.established:
                self._session.do_handshake()
                self.established = True
            while piece := self._session.read(16384):
                pieces.append(piece)
            self.closed = True
        except ssl.SSLZeroReturnError:
            self.closed = True
        except ssl.SSLWantReadError:
            pass
        return b"".join(pieces)
