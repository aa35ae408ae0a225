"""The kinds of fault that a scenario can name."""

from tailfault.faults.bandwidth import Bandwidth
from tailfault.faults.bulk_flood import BulkFlood
from tailfault.faults.command import UserCommand
from tailfault.faults.corrupt import Corrupt
from tailfault.faults.delay import Delay
from tailfault.faults.duplicate import Duplicate
from tailfault.faults.fault import Fault
from tailfault.faults.link_flap import LinkFlap
from tailfault.faults.loss import Loss
from tailfault.faults.microburst import Microburst
from tailfault.faults.mtu_mismatch import MtuMismatch
from tailfault.faults.noisy_neighbour import NoisyNeighbour
from tailfault.faults.partition import Partition
from tailfault.faults.pause_storm import PauseStorm
from tailfault.faults.placebo import Placebo
from tailfault.faults.protection_switch import ProtectionSwitch
from tailfault.faults.queue_bloat import QueueBloat
from tailfault.faults.reorder import Reorder
from tailfault.faults.replay import Replay
from tailfault.faults.silent_degradation import SilentDegradation
from tailfault.plugins import Kinds

FAULT_KINDS = Kinds(
    "tailfault.faults",
    Fault,
    [
        MtuMismatch,
        QueueBloat,
        LinkFlap,
        ProtectionSwitch,
        BulkFlood,
        Delay,
        Placebo,
        Loss,
        Reorder,
        Duplicate,
        Corrupt,
        Bandwidth,
        Partition,
        SilentDegradation,
        Microburst,
        PauseStorm,
        NoisyNeighbour,
        UserCommand,
        Replay,
    ],
)
