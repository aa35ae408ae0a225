"""Stands in for containerlab, with none of tailfault's code: `containerlab.py deploy|destroy --topo FILE`.

It makes what containerlab makes of Linux nodes and brief links: labelled containers, joined by veth pairs.
"""

import os
import shlex
import sys
from pathlib import Path

import docker
from pyroute2 import IPRoute
from ruamel.yaml import YAML


def deploy(api, lab, topology):
    names = {node: f"clab-{lab}-{node}" for node in topology["nodes"]}
    for node, own in topology["nodes"].items():
        settings = topology["defaults"] | topology["groups"].get(own.get("group"), {}) | own
        host = api.create_host_config(cap_add=["NET_ADMIN"], sysctls=settings.get("sysctls"))
        labels = {"containerlab": lab, "clab-node-name": node}
        api.create_container(
            settings["image"], settings["cmd"], name=names[node], labels=labels, host_config=host
        )
        api.start(names[node])
    with IPRoute() as route:
        for link in topology["links"]:
            ends = [end.split(":") for end in link["endpoints"]]
            near, far = (
                {
                    "ifname": name,
                    "net_ns_pid": api.inspect_container(names[node])["State"]["Pid"],
                    "mtu": link["mtu"],
                }
                for node, name in ends
            )
            route.link("add", kind="veth", peer=far, **near)
    ends = [end.split(":") for link in topology["links"] for end in link["endpoints"]]
    for node, own in topology["nodes"].items():
        commands = [f"ip link set {name} up" for holder, name in ends if holder == node] + own["exec"]
        execution = api.exec_create(names[node], shlex.join(["sh", "-ec", "\n".join(commands)]))
        output = api.exec_start(execution)
        assert api.exec_inspect(execution)["ExitCode"] == 0, output


def destroy(api, lab, topology):
    for row in api.containers(all=True, filters={"label": f"containerlab={lab}"}):
        api.remove_container(row["Id"], force=True)


if __name__ == "__main__":
    action, flag, file = sys.argv[1:]
    assert flag == "--topo"
    written = YAML(typ="safe").load(Path(file))
    api = docker.APIClient(os.environ["DOCKER_HOST"], version="auto")
    {"deploy": deploy, "destroy": destroy}[action](api, written["name"], written["topology"])
