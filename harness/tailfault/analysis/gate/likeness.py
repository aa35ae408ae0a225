"""Whether two runs played the same scenario, and if not, what differs."""

from collections.abc import Iterator

from tailfault.analysis.result import Result
from tailfault.store.model import Manifest


class Likeness(Result):
    version: str
    outline: dict[str, str]
    """What every manifest says. It is all there is of an imported run, or one from before `settings`."""
    settings: dict[str, str]
    """With the digest of each input."""

    @classmethod
    def of(cls, run: Manifest) -> "Likeness":
        # A lab's own file names the images under test, which are what changes from night to night.
        inputs = {
            key: f"content {digest[:12]}" for key, digest in run.inputs.items() if not key.startswith("lab.")
        }
        return cls(version=run.version, outline=dict(_outline(run)), settings=run.settings | inputs)

    def differences(self, earlier: "Likeness") -> list[str]:
        if not (self.settings and earlier.settings):
            return _differences(self.outline, earlier.outline)
        if self.version == earlier.version:
            return _differences(self.settings, earlier.settings)
        # Another release may have more settings, and their defaults change nothing.
        ours, theirs = (
            {key: each.settings[key] for key in self.settings if key in earlier.settings}
            | {key: value for key, value in each.outline.items() if key.endswith(".kind")}
            for each in (self, earlier)
        )
        return _differences(ours, theirs)


def _differences(now: dict[str, str], before: dict[str, str]) -> list[str]:
    """A workload, fault or mitigation that only one side has is named once, by its kind."""
    lone = [key.removesuffix(".kind") for key in now.keys() ^ before.keys() if key.endswith(".kind")]
    implied = {
        key
        for key in now.keys() ^ before.keys()
        for part in lone
        if f"{key}.".startswith(f"{part}.") and not key.endswith(".kind")
    }
    return [
        f"{key}: {now.get(key, 'not set')} in this run, {before.get(key, 'not set')} in the history"
        for key in now | before
        if now.get(key) != before.get(key) and key not in implied
    ]


def _outline(run: Manifest) -> Iterator[tuple[str, str]]:
    yield from {"schedule": run.mode, "load": f"{run.load:g}x", "lab": run.lab}.items()
    if run.mode != "switchback" and not run.origin:
        yield "schedule.duration", f"{run.duration_s:g}s"
    for name, workload in run.workloads.items():
        yield f"workloads.{name}.kind", workload.kind
        if not run.origin:  # an imported run's rates are measured, and not set
            yield f"workloads.{name}.rate", f"{workload.peak_rps:.4g}/s"
            yield f"workloads.{name}.timeout", f"{workload.timeout_s:g}s"
            yield f"workloads.{name}.server", "simulated" if workload.simulated else "real"
            if workload.stages:
                yield f"workloads.{name}.stages", ", ".join(workload.stages)
    for name, fault in run.faults.items():
        yield f"faults.{name}.kind", fault.kind
        yield f"faults.{name}", fault.description
        yield f"faults.{name}.link", fault.link
    for name, mitigation in run.mitigations.items():
        yield f"mitigations.{name}.kind", mitigation.kind
        yield f"mitigations.{name}", mitigation.description
    if run.builds:
        yield "builds", ", ".join(run.builds)
