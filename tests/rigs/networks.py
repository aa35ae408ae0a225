"""Networks for tests, made of namespaces that vanish with them, with or without root."""

import os
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pytest

from tailfault.inputs.yaml import read_document
from tailfault.installation import shipped_presets
from tailfault.labs.hosts import HostsLab
from tailfault.labs.namespaces import NamespacesForbidden, NamespacesLab
from tailfault.nodes.namespaces import enter_prefix
from tailfault.nodes.node import LocalNode
from tests.rigs.bench import Bench, probe, probe_server

SERVER, SERVER_V6 = "198.18.2.2", "fd00:2::2"


def missing_rig(reason):
    """A developer's machine may lack a rig. CI may not."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextmanager
def opened(lab):
    try:
        with lab.open() as live:
            yield live
    except NamespacesForbidden:
        missing_rig("this system keeps namespaces for root; run the tests with sudo")


@contextmanager
def two_site_bench():
    settings = NamespacesLab.model_validate(read_document(shipped_presets("labs")["two-site"]).data)
    with opened(settings) as lab:
        prefixes = {name: node.prefix for name, node in lab.nodes.items()}
        with probe_server(prefixes["core"], lab.topology.addresses["core"]):
            routers = [prefixes["router-a"], prefixes["router-b"]]
            yield Bench(lab, prefixes["edge"], lab.topology.addresses["core"], routers)


@dataclass
class Site:
    """client --lan-- gw --eth1-- server, standing in for a user's own network, with IPv4 and IPv6."""

    networks: dict
    """Each node's namespace file."""
    privileged: tuple
    """The user namespace in which one is root over them, if the tests are not root."""

    def prefix(self, node):
        return enter_prefix(*self.privileged, self.networks[node])

    def command_prefix(self):
        return enter_prefix(*self.privileged) if self.privileged else ()

    def lab(self, **changes):
        return {
            "kind": "hosts",
            "nodes": {name: {"netns": file} for name, file in self.networks.items()},
            "links": {"wan": {"node": "gw", "interface": "eth1"}},
            "generators": "client",
            "services": "server",
            **changes,
        }

    @contextmanager
    def bench(self, **changes):
        with HostsLab.model_validate(self.lab(**changes)).open() as lab:
            nodes = {name: LocalNode(name, self.prefix(name)) for name in lab.nodes}
            yield Bench(replace(lab, nodes=nodes), self.prefix("client"), SERVER, [self.prefix("gw")])


@contextmanager
def users_site():
    links = {"lan": {"from": "client", "to": "gw"}, "eth1": {"from": "gw", "to": "server"}}
    settings = {
        "nodes": ["client", "gw", "server"],
        "links": links,
        "generators": "client",
        "services": "server",
    }
    with opened(NamespacesLab.model_validate(settings)) as lab:
        files = {name: node.prefix[:-1] for name, node in lab.nodes.items()}
        user = tuple(file for file in files["gw"] if file.endswith("/ns/user"))
        site = Site({name: found[-1] for name, found in files.items()}, user)
        _add_ipv6(site)
        with probe_server(site.prefix("server"), SERVER, SERVER_V6):
            yield site


def _add_ipv6(site):
    held = {
        "client": {"lan": "fd00:1::1"},
        "gw": {"lan": "fd00:1::2", "eth1": "fd00:2::1"},
        "server": {"eth1": SERVER_V6},
    }
    static = {
        "client": ("fd00:2::/64", "fd00:1::2"),
        "gw": ("fd00:9::/64", SERVER_V6),
        "server": ("::/0", "fd00:2::1"),
    }
    for node, addresses in held.items():
        sysctls = {"ipv6/conf/all/forwarding": "1"}
        for name in addresses:
            sysctls |= {f"ipv6/conf/{name}/accept_dad": "0", f"ipv6/conf/{name}/disable_ipv6": "0"}
        probe(site.prefix(node), "set_sysctls", values=sysctls)
        calls = [
            ["addr", "add", {"dev": name, "address": each, "prefixlen": 64}]
            for name, each in addresses.items()
        ]
        calls.append(["route", "add", {"dst": static[node][0], "gateway": static[node][1]}])
        probe(site.prefix(node), "configure", calls=calls)
