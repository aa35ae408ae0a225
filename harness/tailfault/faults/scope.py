"""Which of a link's packets a fault acts on."""

import ipaddress
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from tailfault.agent.changes import Selector
from tailfault.settings import ONE_OR_MORE, Settings


class Match(Settings):
    """Packets to or from all that it names."""

    workload: str | None = None
    peer: str | None = None
    address: str | None = None
    port: int | None = Field(None, ge=1, le=65_535)
    protocol: Literal["tcp", "udp", "icmp"] | None = None

    @field_validator("address")
    @classmethod
    def _is_an_address(cls, address: str) -> str:
        try:
            ipaddress.ip_network(address, strict=False)
        except ValueError:
            raise ValueError(f'"{address}" is no IP address or network; for a node, use peer') from None
        return address

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        others = self.peer or self.address or self.port or self.protocol
        if not (self.workload or others):
            raise ValueError("names nothing; give a workload, a peer, an address, a port or a protocol")
        if self.workload and others:
            raise ValueError("has a workload, which already says which address and port; leave out the rest")
        if self.peer and self.address:
            raise ValueError("has both a peer and an address; for either one, make it a list of two")
        if self.port and self.protocol == "icmp":
            raise ValueError("has a port, and ICMP has none")
        return self


def _empty(scope: tuple[Match, ...]) -> tuple[Match, ...]:
    if scope:
        raise ValueError("this kind of fault does not act on chosen packets, so it takes no scope")
    return scope


Scope = Annotated[tuple[Match, ...], ONE_OR_MORE, Field(max_length=32)]
NoScope = Annotated[Scope, AfterValidator(_empty)]


def selectors(scope: tuple[Match, ...], far_node: str | None) -> tuple[Selector, ...]:
    """`far_node` narrows every match to the packets to or from it."""
    if not scope:
        return (Selector(peer=far_node),) if far_node else ()
    return tuple(_selector(match, far_node) for match in scope)


def _selector(match: Match, far_node: str | None) -> Selector:
    if match.workload:
        return Selector(workload=match.workload)
    return Selector(match.address, match.port, match.protocol, peer=far_node or match.peer)
