"""Shorthand for planning a workload and reading back the requests that it would send."""

import json

from tailfault.workloads.kinds import WORKLOAD_KINDS
from tailfault.workloads.workload import Grid

TEN_SECONDS = Grid(10)


def workload(kind, **settings):
    return WORKLOAD_KINDS[kind].model_validate({"kind": kind, **settings})


def plan(kind, load=1.0, grid=TEN_SECONDS, seed=1, **settings):
    return workload(kind, **settings).traffic("name", load, grid, seed)


def head_of(traffic):
    return traffic.script.request(0).partition(b"\r\n\r\n")[0].decode().split("\r\n")


def bodies_of(traffic):
    requests = (traffic.script.request(index) for index in range(len(traffic.due_s)))
    return [json.loads(request.partition(b"\r\n\r\n")[2]) for request in requests]


def prompts_of(traffic):
    return [body["messages"][0]["content"] for body in bodies_of(traffic)]
