"""A user's site for the guest, made and entered without Python, which takes seconds to start there."""

import functools
import subprocess
from contextlib import contextmanager
from dataclasses import replace

from tailfault.labs.hosts import HostsLab
from tailfault.nodes.node import LocalNode
from tests.rigs.bench import Bench
from tests.rigs.networks import SERVER, Site

NODES = ("client", "gw", "server")
WIRING = f"""
for node in {" ".join(NODES)}; do ip netns add $node; done
ip -n gw link add lan type veth peer name lan netns client
ip -n gw link add eth1 type veth peer name eth1 netns server
raise() {{ ip -n $1 address add $3/24 dev $2; ip -n $1 link set $2 up; }}
raise client lan 198.18.1.1
raise gw lan 198.18.1.2
raise gw eth1 198.18.2.1
raise server eth1 {SERVER}
ip -n client route add default via 198.18.1.2
ip -n server route add default via 198.18.2.1
ip netns exec gw sh -c 'echo 1 > /proc/sys/net/ipv4/ip_forward'
"""


class GuestSite(Site):
    def prefix(self, node):
        return ("nsenter", f"--net={self.networks[node]}")

    @contextmanager
    def bench(self):
        with HostsLab.model_validate(self.lab()).open() as lab:
            nodes = {name: LocalNode(name, self.prefix(name)) for name in lab.nodes}
            yield Bench(replace(lab, nodes=nodes), self.prefix("client"), SERVER)


def on_guests_site(function, *arguments):
    """For `Guest.call`. The site lasts as long as the guest."""
    return function(_lasting_site(), *arguments)


@functools.cache
def _lasting_site():
    subprocess.run(["sh", "-ec", WIRING], check=True)
    return GuestSite({node: f"/run/netns/{node}" for node in NODES}, ())
