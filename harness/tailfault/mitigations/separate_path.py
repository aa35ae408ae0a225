"""A path of its own for bulk traffic: floods take the link's protect path, and inference stays put."""

from tailfault.agent.changes import Divert, Selector
from tailfault.faults.bulk_flood import BulkFlood
from tailfault.faults.fault import Fault, Timed, bit_rate
from tailfault.mitigations.mitigation import Mitigation, Situation
from tailfault.nodes.topology import Link
from tailfault.settings import SettingError


class SeparatePath(Mitigation):
    kind: str = "separate_path"

    def suits(self, fault: Fault) -> bool:
        return isinstance(fault, BulkFlood)

    def changes(self, situation: Situation) -> list[Timed]:
        changes = []
        for (working, protect), floods in self._floods(situation).items():
            streams = [stream for flood in floods for stream in flood.streams(working)]
            scope = tuple(dict.fromkeys(Selector(sink=stream.sink) for stream in streams))
            ends = zip(protect.ports("both"), working.ports("both"), protect.detours, strict=True)
            for (node, port), (_, usual), detour in ends:
                carries_data = any(stream.node == node for stream in streams)
                divert = Divert(
                    port, scope, usual.interface, detour.gateway, detour.destinations, carries_data
                )
                changes.append(Timed(node, divert, 0, situation.window_s))
        return changes

    def describe(self, situation: Situation) -> str:
        return "; ".join(
            f"bulk traffic takes {protect.name}"
            + (f" ({bit_rate(protect.bits_per_s)})" if protect.bits_per_s else "")
            + f" each way, and inference stays on {working.name}"
            for working, protect in self._floods(situation)
        )

    def _floods(self, situation: Situation) -> dict[tuple[Link, Link], list[BulkFlood]]:
        """By their link and its protect path."""
        floods: dict[tuple[Link, Link], list[BulkFlood]] = {}
        for fault in situation.faults.values():
            if isinstance(fault, BulkFlood):
                link = situation.topology.links[fault.link]
                if link.protect is None:
                    raise SettingError(
                        f"{link.name} has no second path to move bulk traffic to; only a link with protect:"
                        " in a lab of kind namespaces has one, as wan does in two-site"
                    )
                floods.setdefault((link, link.protect), []).append(fault)
        if not floods:
            raise SettingError("moves a flood, so try it against a bulk_flood or a pair with one", "against")
        return floods
