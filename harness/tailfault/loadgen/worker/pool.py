"""What pools of HTTP/1.1 and of gRPC connections have in common: where they connect, and how that fails."""

from tailfault.loadgen import sockets
from tailfault.loadgen.worker import tls
from tailfault.loadgen.worker.stream_poller import shared_poller
from tailfault.records import Outcome


class Peer:
    def __init__(
        self, address: sockets.Address, tls_terms: str | None, ports: sockets.PortRange | None
    ) -> None:
        self.address = address
        self.tls_terms = tls_terms
        self.ports = ports
        self.poller = shared_poller()
        """What reads its streams of tokens. With None, each token is read as it comes."""
        if tls_terms:
            tls.prepare(tls_terms)  # slow the first time, so not left to a request


def failure_to_connect(error: OSError) -> tuple[Outcome, str]:
    if error.errno in sockets.OUR_OWN_ERRORS:
        return Outcome.NOT_SENT, f"the generator could not open a socket: {error.strerror}"
    return Outcome.CONNECT_ERROR, f"could not connect: {error.strerror}"
