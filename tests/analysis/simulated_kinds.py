"""The workloads, faults and fixes of which a made-up run is composed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Unary:
    """Poisson arrivals at one FIFO server. The defaults give 60% load and a p99 of about 40 ms."""

    rate: float = 200
    service_ms: float = 3
    path_ms: float = 10
    timeout_s: float = 1
    deadline_s: float | None = None
    sources: int = 1
    failing: float = 0
    """The share of requests that fail with no fault."""
    simulated: bool = True
    relayed: bool = False


@dataclass(frozen=True)
class Batched(Unary):
    """A server that waits `linger_ms` for a batch to fill, and takes `service_ms` plus a little for each."""

    service_ms: float = 8
    each_ms: float = 1
    linger_ms: float = 5
    batch: int = 8


@dataclass(frozen=True)
class Cameras(Unary):
    """Each of `sources` sends at a steady pace: all at the same instant, or spread evenly over the period."""

    sources: int = 20
    synchronised: bool = False


@dataclass(frozen=True)
class Stream(Unary):
    """The queue decides the first token; the others follow at a steady pace."""

    rate: float = 20
    service_ms: float = 10
    path_ms: float = 60
    timeout_s: float = 30
    length_s: float = 0.4
    gap_ms: float = 25
    longest_s: float | None = None
    """With it, answers last anything from `length_s` to this."""


@dataclass(frozen=True)
class Users(Unary):
    """A closed loop: each user sends its next request once it has an answer and has thought."""

    users: int = 4
    think_ms: float = 0
    timeout_s: float = 30


@dataclass(frozen=True)
class Stage:
    ms: float = 10
    fan_out: int = 1
    retries: int = 0


@dataclass(frozen=True)
class Pipeline(Unary):
    """Stages in sequence. A fault's `only` may name one, as WORKLOAD/STAGE; its `failing` is of attempts."""

    rate: float = 80
    timeout_s: float = 5
    stages: tuple[tuple[str, Stage], ...] = (
        ("auth", Stage(5, retries=2)),
        ("retrieval", Stage(20, fan_out=3)),
        ("model", Stage(60)),
    )


@dataclass(frozen=True)
class Fault:
    """With no settings, a placebo."""

    scale: float = 1
    """Multiplies latency, or the time to the first token."""
    add_ms: float = 0
    share: float = 1
    """The share of an open loop's requests that `scale` and `add_ms` strike."""
    pace: float = 1
    """Multiplies the time between tokens, of whatever stream is flowing while it is on."""
    on_answers: bool = False
    """`scale` and `add_ms` strike the requests that end while it is on, and not those that are due."""
    of_a_build: bool = False
    """`pace` holds for the whole life of the streams sent to its window's build, and for no others."""
    failing: float = 0
    """The share of the window's requests that fail."""
    stall_s: float = 0
    """Nothing is delivered for this long, from `stall_from_s` into the window."""
    stall_from_s: float = 0.1
    cuts_streams: bool = False
    """A stream that meets the stall fails."""
    on_s: float | None = None
    """How much of its window it lasts, as its delivery shows; all by default."""
    cuts_in_flight: bool = False
    """A request that is in flight when it strikes fails."""
    every: int = 1
    """It bites only in every so many blocks."""
    lingers_s: float = 0
    """How long `scale`, `add_ms` and `failing` outlast the window."""
    lag_ms: float = 0
    """Lag of our own, which it adds to latency and which the simulator records."""
    hiccups: int = 0
    """How many more of the run's hiccups it brings on us in each window."""
    only: tuple[str, ...] | None = None
    """The workloads whose packets meet it; all by default."""
    unconfirmed: tuple[int, ...] = ()
    """The blocks in which its delivery is not confirmed."""

    def end_s(self, window):
        return window.end_s if self.on_s is None else window.start_s + self.on_s

    def meets(self, workload):
        return self.only is None or any(each in (workload, workload.partition("/")[0]) for each in self.only)


@dataclass(frozen=True)
class Fix:
    """A mitigation. With no settings it changes nothing."""

    leaves: Fault | None = None
    """What is left of the fault while it is on; all of it by default."""
    against: tuple[str, ...] = ()
    """Every fault by default."""
    kind: str = "service_class"
    extra: float | None = None
    """The share of requests that get a second copy. With it, it is the client's doing and no agent's."""
    bulk: float = 1
    """The share of the bulk throughput that is left."""
    only: tuple[str, ...] | None = None
    unconfirmed: tuple[int, ...] = ()
