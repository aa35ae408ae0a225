"""A small file of each kind of text evidence, and what must hold of whatever is read from any file."""

import json

import numpy as np

NOON = 1714564800  # 2024-05-01T12:00:00Z
HEADER = "PING gpu.example (192.0.2.7) 56(84) bytes of data.\n"
MAC_HEADER = "PING gpu.example (192.0.2.7): 56 data bytes\n"


def reply(sequence, ms, stamp=""):
    return f"{stamp}64 bytes from gpu.example (192.0.2.7): icmp_seq={sequence} ttl=64 time={ms} ms\n"


def matrix(*series):
    result = [
        {"metric": labels, "values": [[NOON + 15 * at, value] for at, value in enumerate(values)]}
        for labels, values in series
    ]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


SAMPLES = {
    "linux.txt": HEADER
    + reply(1, 10, f"[{NOON}.010000] ")
    + f"[{NOON}.400000] no answer yet for icmp_seq=2\n"
    + f"[{NOON}.401000] From 192.0.2.1 icmp_seq=3 Frag needed and DF set (mtu = 1400)\n"
    + "ping: local error: message too long, mtu=1400\n"
    + reply(5, 30, f"[{NOON}.830000] ")
    + "7 packets transmitted, 2 received, +2 errors, 71% packet loss, time 1200ms\n",
    "mac.txt": MAC_HEADER
    + reply(0, 10, "23:59:58.010000 ")
    + "00:00:00.000000 Request timeout for icmp_seq 1\n"
    + reply(2, 20, "00:00:00.020000 ")
    + reply(1, 1500, "00:00:00.500000 "),
    "series.csv": "time,seq,rtt_ms,loss_percent\n"
    "2024-05-01 12:00:00,1,10.5,0\n2024-05-01 12:00:01,2,11.25,2.5\n2024-05-01 12:00:03,4,1250.5,50\n",
    "grafana.csv": '"Time","gpu.example p99","192.0.2.7 rx"\n2024-05-01 12:00:00,12.3 ms,1.5 Mb/s\n'
    "2024-05-01 12:00:15,1.2 s,\n2024-05-01 12:00:30,800 \u00b5s,2 KiB/s\n",
    "old_grafana.csv": 'sep=;\nSeries;Time;Value\n"gpu.example rtt ms";"2024-05-01T14:00:00+02:00";10\n'
    '"gpu.example rtt ms";"2024-05-01T14:00:10+02:00";null\n"loss %";"2024-05-01T14:00:00+02:00";5\n',
    "range.json": matrix(
        ({"__name__": "probe_success", "instance": "gpu.example"}, ["1", "0", "1"]),
        ({"__name__": "probe_icmp_duration_seconds", "phase": "rtt"}, ["0.01", "0", "NaN"]),
        ({"__name__": "probe_icmp_duration_seconds", "phase": "setup"}, ["0.1", "0.1", "0.1"]),
    ),
    "monitor.txt": "Timestamp: Wed May  1 12:00:00 2024 5000 usec\n"
    "3: eth0@if2: <NO-CARRIER,BROADCAST,MULTICAST,UP> mtu 1500 qdisc noqueue state DOWN group default\n"
    "    link/ether 02:00:00:00:00:01 brd ff:ff:ff:ff:ff:ff\n"
    "Timestamp: Wed May  1 12:00:01 2024 505000 usec\n"
    "3: eth0@if2: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 qdisc noqueue state UP group default\n",
    "syslog.txt": "Dec 31 23:59:50 gpu.example cron[1]: started\n"
    "Dec 31 23:59:58 gpu.example kernel: [ 12.500000] e1000e: eth0 NIC Link is Down\n"
    "Dec 31 23:59:59 gpu.example systemd-networkd[2]: eth0: Lost carrier\n"
    "Jan  1 00:00:03 gpu.example systemd-networkd[2]: eth0: Gained carrier\n"
    "Jan  1 00:00:04 gpu.example kernel: igb 0000:00:14.1 enx020000000001: Link is Down\n"
    "Jan  1 00:00:10 gpu.example cron[1]: done\n",
    "trace.up": "0\n10\n10\n100\n450\n500\n",
}


def check_promises(evidence):
    assert np.isfinite([evidence.start_s, evidence.end_s]).all()
    assert evidence.start_s <= evidence.end_s
    for series in evidence.series:
        assert len(series.at_s) == len(series.values) > 0
        assert (np.diff(series.at_s) >= 0).all()
        assert evidence.start_s <= series.at_s[0] <= series.at_s[-1] <= evidence.end_s
        assert (series.values >= 0).all()
        assert series.quantity == "rtt_ms" or np.isfinite(series.values).all()
        assert series.quantity != "loss" or (series.values <= 1).all()
    for event in evidence.events:
        assert evidence.start_s <= event.start_s <= event.end_s <= evidence.end_s
