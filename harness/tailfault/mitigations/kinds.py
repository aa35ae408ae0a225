"""The kinds of mitigation that a scenario can name."""

from tailfault.mitigations.failover import Failover
from tailfault.mitigations.fair_queue import FairQueue
from tailfault.mitigations.hedge import Hedge
from tailfault.mitigations.mitigation import Mitigation
from tailfault.mitigations.mss_clamp import MssClamp
from tailfault.mitigations.mtu_probing import MtuProbing
from tailfault.mitigations.right_sized_buffer import RightSizedBuffer
from tailfault.mitigations.separate_path import SeparatePath
from tailfault.mitigations.service_class import ServiceClass
from tailfault.mitigations.throttle import Throttle
from tailfault.plugins import Kinds

MITIGATION_KINDS = Kinds(
    "tailfault.mitigations",
    Mitigation,
    [
        ServiceClass,
        RightSizedBuffer,
        FairQueue,
        SeparatePath,
        Throttle,
        MssClamp,
        MtuProbing,
        Hedge,
        Failover,
    ],
)
