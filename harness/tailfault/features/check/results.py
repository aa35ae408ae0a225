"""check.json. A figure that was not measured is null, and the `problem` beside it says why."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Verdict = Literal["pass", "fail", "inconclusive"]
Route = Literal["working", "protect"]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class LinkEnd(_Frozen):
    node: str
    interface: str
    mtu: int


class LinkMtus(_Frozen):
    name: str | None
    """None for a link that the probes crossed and the lab does not list."""
    near: LinkEnd | None
    far: LinkEnd | None
    mismatch: bool
    narrow: bool
    """Another link carries larger packets."""


class LimitingHop(_Frozen):
    """Packets over the limit get as far as `after`, and not to `before`: each a node, or else an address."""

    after: str
    before: str | None
    exact: bool
    """The two are neighbours. Otherwise routers that don't answer lie between them."""
    interface: str | None = None
    link: str | None = None
    or_on_the_way_back: bool = False
    """An echo that is lost after the last router may have arrived, and its reply been lost instead."""


class PathMtu(_Frozen):
    direction: Literal["forward", "reverse", "round trip"]
    mtu: int | None = None
    at_least: int | None = None
    """Where `mtu` is unknown, the largest packet that was seen to pass."""
    limit: Literal["interface", "icmp", "black_hole"] | None = None
    """What stops a larger packet: the sender's own interface, a hop that says so, or one that does not."""
    hop: LimitingHop | None = None
    hops: tuple[str | None, ...] = ()
    """Who answered at each TTL."""
    problem: str | None = None


class Timing(_Frozen):
    load: Literal["idle", "loaded"]
    sent: int = 0
    lost: int = 0
    p50_ms: float | None = None
    p99_ms: float | None = None
    """Lost probes count as infinitely late, so it is null too where it falls among them."""
    jitter_ms: float | None = None
    """How far the p99 of the answered probes is above the quickest."""
    loss: float | None = None
    own_lag_ms: float = 0.0
    """The most that our emulation may have added to a round trip."""
    problem: str | None = None
    """With figures, it means that they can fail a budget and cannot pass one."""


class MeasuredOutage(_Frozen):
    at_least_ms: float | None = None
    at_most_ms: float | None = None
    """Null also where the path did not come back."""
    problem: str | None = None


class RouteResult(_Frozen):
    route: Route
    mtus: tuple[PathMtu, ...]
    timings: tuple[Timing, ...]


class PathResult(_Frozen):
    name: str
    source: str
    target: str
    address: str | None
    probes: Literal["udp", "icmp"] | None
    routes: tuple[RouteResult, ...]
    outage: MeasuredOutage | None


class Judgement(_Frozen):
    path: str
    subject: str
    budget: str
    measured: str
    verdict: Verdict
    reason: str = ""


class CheckResult(_Frozen):
    format: int = 1
    name: str
    lab: str
    verdict: Verdict
    fault: str | None
    duration_s: float
    links: tuple[LinkMtus, ...]
    paths: tuple[PathResult, ...]
    checks: tuple[Judgement, ...]
    notes: tuple[str, ...]
