"""Makes one list of what several files saw, taking each figure from the file that knows it best."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tailfault.analysis.stats.arrays import Span
from tailfault.features.incident.episode import PathEpisode

_RECOVERY_S = 1.0
_MAKE_TCP_RESEND = ("outage", "black-hole", "mtu")


def merge(
    seen: Sequence[PathEpisode], probed: Mapping[str, Span]
) -> tuple[list[PathEpisode], list[PathEpisode]]:
    """The episodes in order, and the delays in traffic that probes of the same time did not meet.

    `probed` has the time for which each file measured round trips directly.
    """
    merged: list[PathEpisode] = []
    for episode in sorted(seen, key=_doubt):
        same = [place for place, each in enumerate(merged) if _are_one(each, episode)]
        for place in same:
            merged[place] = _joined(merged[place], episode, take_edges=len(same) == 1)
        if not same:
            merged.append(episode)
    merged = [each for each in merged if not any(_is_its_onset(each, delay) for delay in merged)]
    merged = [part for episode in merged for part in _unexplained(episode, merged)]
    doubted = [each for each in merged if _is_contradicted(each, probed)]
    return sorted((each for each in merged if each not in doubted), key=lambda each: each.span), doubted


def _doubt(episode: PathEpisode) -> tuple[bool, float, float]:
    """Of equally good series, such as one for each target, the worst hit comes first."""
    return episode.indirect, round(episode.start_blur_s + episode.end_blur_s, 2), -episode.size


def _are_one(kept: PathEpisode, other: PathEpisode) -> bool:
    """What one series holds apart stays apart, such as a burst on top of steady loss."""
    if kept.family != other.family or kept.series == other.series:
        return False
    return kept.overlap_s(other.span) > -(other.start_blur_s + kept.start_blur_s)


def _joined(kept: PathEpisode, other: PathEpisode, take_edges: bool) -> PathEpisode:
    kept = replace(kept, files=tuple(dict.fromkeys(kept.files + other.files)))
    if not take_edges or kept.rows:
        return kept
    # A link is up before its routes are, so an outage lasts for as long as any probe surely says.
    may_widen = kept.kind == "outage" and not other.indirect
    earlier_s, later_s = kept.start_s - other.start_s, other.end_s - kept.end_s
    if other.start_s < kept.end_s and _is_better(earlier_s, other.start_blur_s, kept.start_blur_s, may_widen):
        kept = replace(kept, start_s=other.start_s, start_blur_s=other.start_blur_s)
    if other.end_s > kept.start_s and _is_better(later_s, other.end_blur_s, kept.end_blur_s, may_widen):
        kept = replace(kept, end_s=other.end_s, end_blur_s=other.end_blur_s)
    return kept


def _is_better(outward_s: float, blur_s: float, kept_blur_s: float, may_widen: bool) -> bool:
    """Whether another file's edge replaces the kept one: it is sharper and agrees, or it is surely beyond."""
    if abs(outward_s) <= blur_s + kept_blur_s:
        return blur_s < kept_blur_s
    return may_widen and outward_s > 0


def _is_its_onset(silence: PathEpisode, delay: PathEpisode) -> bool:
    """When the round trip jumps, traffic hears nothing for as long as the jump, though nothing is lost."""
    if not (silence.kind == "outage" and silence.indirect and delay.family == "delay_ms"):
        return False
    jump_s = (float(delay.rows.columns["delay_ms"][:3].max()) if delay.rows else delay.size) / 1e3
    is_at_its_start = (
        abs(silence.start_s - delay.start_s) <= jump_s + delay.start_blur_s + silence.start_blur_s
    )
    return is_at_its_start and silence.length_s <= min(jump_s + silence.end_blur_s, delay.length_s / 2)


def _unexplained(episode: PathEpisode, everything: Sequence[PathEpisode]) -> list[PathEpisode]:
    """What is left of a sign in traffic once its causes, and TCP's backing off after them, are taken away."""
    parts = [episode]
    for cause in everything:
        if not _explains(cause, episode):
            continue
        backing_off_s = 0 if episode.kind == "black-hole" else min(cause.length_s, 120)
        before_s, after_s = cause.start_s - _RECOVERY_S, cause.end_s + backing_off_s + _RECOVERY_S
        if episode.kind == "black-hole" and episode.start_s < before_s and episode.end_s > after_s:
            continue
        parts = [left for part in parts for left in _outside(part, Span(before_s, after_s))]
    return parts


def _explains(cause: PathEpisode, sign: PathEpisode) -> bool:
    if cause is sign or cause.kind not in _MAKE_TCP_RESEND:
        return False
    if sign.indirect and sign.kind == "black-hole":
        return cause.kind == "outage" and not cause.indirect and sign.overlap_s(cause.span) > 0
    if sign.indirect:
        return sign.family in ("loss", "delay_ms") and sign.length_s < 4 * (cause.length_s + _RECOVERY_S)
    if sign.family == "delay_ms":  # probes that were sent into an outage and answered were held
        return cause.kind == "outage" and sign.overlap_s(cause.span) > 0.5 * sign.length_s
    # A coarse series of loss reads a short outage as a share.
    is_coarse = sign.start_blur_s > cause.length_s / 2
    return (
        sign.family == "loss"
        and cause.kind == "outage"
        and is_coarse
        and sign.length_s <= 4 * sign.start_blur_s
    )


def _outside(episode: PathEpisode, span: Span) -> list[PathEpisode]:
    if episode.overlap_s(span) <= 0:
        return [episode]
    parts = (replace(episode, end_s=span.start_s), replace(episode, start_s=span.end_s))
    return [part for part in parts if part.length_s > max(_RECOVERY_S, 2 * episode.start_blur_s)]


def _is_contradicted(episode: PathEpisode, probed: Mapping[str, Span]) -> bool:
    covered = any(episode.overlap_s(span) > 0.9 * episode.length_s for span in probed.values())
    return episode.indirect and episode.family == "delay_ms" and covered
