"""The kinds of fault that a scenario can name."""

from collections.abc import Mapping

from tailfault.faults.bulk_flood import BulkFlood
from tailfault.faults.delay import Delay
from tailfault.faults.fault import Fault
from tailfault.faults.link_flap import LinkFlap
from tailfault.faults.mtu_mismatch import MtuMismatch
from tailfault.faults.placebo import Placebo
from tailfault.faults.protection_switch import ProtectionSwitch
from tailfault.faults.queue_bloat import QueueBloat

FAULT_KINDS: Mapping[str, type[Fault]] = {
    fault.model_fields["kind"].default: fault
    for fault in (MtuMismatch, QueueBloat, LinkFlap, ProtectionSwitch, BulkFlood, Delay, Placebo)
}
