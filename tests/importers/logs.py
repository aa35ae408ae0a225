"""Logs with a known answer, written as other tools would."""

import numpy as np

EPOCH = 1_700_000_000


def experiment(blocks=10, conditions=("slow", "harmless", "control", "control"), seed=1):
    """Windows of 3 s in slots of 4 s, and 100 requests a second, which `slow` makes three times as slow."""
    chance = np.random.default_rng(seed)
    order = np.concatenate([chance.permutation(conditions) for _ in range(blocks)])
    windows = [
        (str(name), 4 * slot, 4 * slot + 3, slot // len(conditions)) for slot, name in enumerate(order)
    ]
    start_s = np.arange(400 * len(order)) / 100
    slowed = (order[(start_s // 4).astype(int)] == "slow") & (start_s % 4 < 3)
    return windows, start_s, chance.uniform(18, 22, len(start_s)) * np.where(slowed, 3, 1)


def write(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def plain(path, start_s, latency_ms):
    rows = ((f"{start:.4f}", f"{ms:.2f}", 1) for start, ms in zip(start_s, latency_ms, strict=True))
    return write(path, "start,latency_ms,ok", rows)
