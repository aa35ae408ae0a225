"""A run's header capture: begun before the load, fetched once the nodes are healed, and then read."""

import base64
import contextlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from tailfault.agent.changes import Selector
from tailfault.errors import TailfaultError
from tailfault.importers.capture_events import capture_series
from tailfault.importers.packets import read_packets
from tailfault.nodes.agent_client import AgentClient
from tailfault.nodes.child import Message
from tailfault.nodes.node import CAPTURER, Node
from tailfault.records import Sample
from tailfault.series import CAPTURE

FILE, NOTES_FILE = "capture.pcap", "capture.txt"

_EMPTY_BYTES = 24


class Capturing:
    """Once it has begun, whatever goes wrong with it becomes a note, and costs the run nothing else."""

    def __init__(self, name: str, node: Node, most_bytes: float, sends: bool) -> None:
        self._name, self._most_bytes, self._sends = name, int(most_bytes), sends
        self._client: AgentClient | None = AgentClient(node, CAPTURER, "the capture")
        self._folder: Path | None = None
        self._stopped: Message | None = None
        self.notes: list[str] = []

    def begin(
        self, interface: str | None, flows: Sequence[Selector], spared: Sequence[Selector], lease_s: float
    ) -> None:
        assert self._client is not None
        self._client.greet()
        self._begun = self._client.ask(
            "capture",
            "capturing",
            interface=interface,
            sends=self._sends,
            flows=[asdict(flow) for flow in flows],
            spared=[asdict(flow) for flow in spared],
            most_bytes=self._most_bytes,
            lease_s=lease_s,
        )

    def start(self, zero: float, folder: Path | None) -> None:
        assert self._client is not None
        self._zero_s = zero + self._client.clock_offset_s + self._begun["wall_s"]
        self._folder = folder

    def end(self) -> None:
        client, self._client = self._client, None
        if client is None:
            return
        try:
            if self._folder:
                self._fetch(client, self._folder)
        except (TailfaultError, OSError) as error:
            self._note(f"The capture on {self._name} could not be saved whole: {error}")
        finally:
            client.hang_up()
            client.child.close()

    def samples(self) -> list[Sample]:
        if not (self._folder and self._stopped):
            return []
        packets = read_packets(self._folder / FILE)
        source = f"{CAPTURE} {self._name} {self._begun['interface']}"
        try:
            return capture_series(packets, source, self._zero_s, self._stopped["until"], self._begun["mtu"])
        except TailfaultError as error:
            self._note(f"The capture could not be read: {error}")
            return []

    def _fetch(self, client: AgentClient, folder: Path) -> None:
        stopped = client.ask("stop", "stopped")
        with (folder / FILE).open("wb") as file:
            while file.tell() < stopped["bytes"]:
                file.write(base64.b64decode(client.ask("fetch", "chunk", offset=file.tell())["data"]))
        title, until_s = f"The capture on {self._name}", stopped["until"] - self._zero_s
        if stopped["cut"] == "full":
            size = f"{self._most_bytes / 1e6:g} MB"
            self._note(f"{title} reached its max_size of {size} at {until_s:.1f} s, and holds nothing later.")
        elif stopped["cut"]:
            self._note(f"{title} failed at {until_s:.1f} s ({stopped['cut']}), and holds nothing later.")
        if stopped["missed"]:
            self._note(f"{title} missed {stopped['missed']:,} packets, so its counts may be too low.")
        if stopped["bytes"] > _EMPTY_BYTES:
            self._stopped = stopped
        else:
            self._note(f"{title} is empty: no workload's packet crossed {self._begun['interface']}.")

    def _note(self, note: str) -> None:
        self.notes.append(note)
        with contextlib.suppress(OSError):
            if self._folder:
                (self._folder / NOTES_FILE).write_text("".join(f"{each}\n" for each in self.notes))
