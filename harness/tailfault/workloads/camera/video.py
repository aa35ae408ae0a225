"""The pictures that a camera at some frame rate would take of a video file or a recorded stream."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import av
from av.container import InputContainer
from PIL import Image

from tailfault.errors import BadInput
from tailfault.inputs import pcap
from tailfault.inputs.files import LFS_POINTER, NOT_TEXT
from tailfault.workloads.camera import rtp

# FFmpeg also reads playlists and SDP files, which would have it open other files or connect to a camera.
_SELF_CONTAINED = {
    "format_whitelist": "mov,matroska,mpegts,mpeg,avi,asf,flv,ogg,ivf,dhav,h264,hevc,m4v,mjpeg,jpeg_pipe",
    "protocol_whitelist": "none",
}
_JPEG_STREAMS = ("mjpeg", "jpeg_pipe")
"""FFmpeg makes up their timestamps."""
_LONGEST_STEP_S = 10.0
_USUAL_FPS = 25
_SLACK_S = 0.001
"""Matroska rounds times to a millisecond."""


class Video:
    """`notes` is complete once `pictures` has been left."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._assumed_fps: float | None = None
        self._damaged = 0
        self._breaks = 0
        self._capture_notes: tuple[str, ...] = ()

    @property
    def notes(self) -> tuple[str, ...]:
        name, notes = self._path.name, list(self._capture_notes)
        if self._assumed_fps:
            notes.append(f"{name} has no timestamps, so it is played at {self._assumed_fps:.4g} fps.")
        if self._damaged:
            notes.append(f"{name} is damaged in places; packets that could not be read: {self._damaged:,}.")
        if self._breaks:
            notes.append(f"Jumps in the timestamps of {name} are closed up: {self._breaks:,}.")
        return tuple(notes)

    def pictures(self, fps: float) -> Iterator[tuple[Image.Image, int]]:
        """Each picture that is on show at some tick, and for how many ticks."""
        ticks = 0
        try:
            with self._path.open("rb") as file:
                for frame, until_s in self._with_ends(self._frames(file)):
                    before = ticks
                    while ticks / fps < until_s - _SLACK_S or not ticks:
                        ticks += 1
                    if ticks > before:
                        yield Image.fromarray(frame.to_ndarray(format="rgb24")), ticks - before
        except av.FFmpegError as error:
            raise BadInput(f"{self._path}: {_why_unreadable(self._path)}") from error
        except OSError as error:
            raise BadInput(f"{self._path}: {error.strerror}") from error
        if not ticks:
            raise BadInput(f"{self._path}: no picture could be decoded; a recording must hold a key frame")

    def _with_ends(
        self, frames: Iterator[tuple[av.VideoFrame, float]]
    ) -> Iterator[tuple[av.VideoFrame, float]]:
        """From each frame's own stamp to when the next replaces it, counted from the first."""
        shown, shown_at_s = next(frames, (None, 0.0))
        if shown is None:
            return
        until_s, step_s = 0.0, 1 / _USUAL_FPS
        for frame, at_s in frames:
            if 0 <= at_s - shown_at_s <= _LONGEST_STEP_S:
                step_s = at_s - shown_at_s
            else:
                self._breaks += 1
            until_s += step_s
            yield shown, until_s
            shown, shown_at_s = frame, at_s
        yield shown, until_s + step_s

    def _frames(self, file: io.BufferedReader) -> Iterator[tuple[av.VideoFrame, float]]:
        if not file.peek(1):
            raise BadInput(f"{self._path}: this file is empty")
        return self._captured() if file.peek(4).startswith(pcap.MAGIC) else self._contained(file)

    def _contained(self, file: IO[bytes]) -> Iterator[tuple[av.VideoFrame, float]]:
        with av.open(file, "r", container_options=_SELF_CONTAINED, metadata_errors="ignore") as container:
            stream = next((each for each in container.streams.video if each.codec_context), None)
            if stream is None:
                raise BadInput(f"{self._path}: this file has no video stream that FFmpeg can decode")
            is_stamped = container.format.name not in _JPEG_STREAMS
            rate = float(stream.guessed_rate or _USUAL_FPS)
            at_s = 0.0
            for packet in self._packets(container, stream):
                for frame in self._decoded(stream.codec_context, packet):
                    if frame.pts is None or stream.time_base is None or not is_stamped:
                        self._assumed_fps = rate
                        at_s += 1 / rate
                    else:
                        at_s = float(frame.pts * stream.time_base)
                    yield frame, at_s

    def _packets(self, container: InputContainer, stream: av.VideoStream) -> Iterator["av.Packet[Any]"]:
        try:
            yield from container.demux(stream)
        except av.FFmpegError:  # a recorder that is killed leaves its last packet unfinished
            self._damaged += 1

    def _captured(self) -> Iterator[tuple[av.VideoFrame, float]]:
        recording = rtp.read_recording(self._path)
        self._capture_notes = recording.notes
        decoder = av.CodecContext.create("h264", "r")
        for stamp, unit in (*recording.pictures, (0, b"")):
            packet = av.Packet(unit)
            packet.pts = stamp
            for frame in self._decoded(decoder, packet if unit else None):
                yield frame, (frame.pts or 0) / rtp.CLOCK_HZ

    def _decoded(self, decoder: av.VideoCodecContext, packet: "av.Packet[Any] | None") -> list[av.VideoFrame]:
        """A recording of a live stream begins between key frames, and may have lost packets."""
        try:
            return decoder.decode(packet)
        except av.InvalidDataError:
            self._damaged += 1
            return []


def _why_unreadable(path: Path) -> str:
    with path.open("rb") as file:
        opening = file.read(64)
    if opening.startswith(LFS_POINTER):
        return f"this is {NOT_TEXT[LFS_POINTER]}"
    if opening.startswith((b"#EXTM3U", b"v=0", b"ffconcat")):
        return "this only points to a video, and tailfault follows no pointer; record the stream to one file"
    if opening[4:8] == b"ftyp":
        return "this MP4 is damaged, or was cut off before its index was written; record to MKV or MPEG-TS"
    return "this is not a JPEG or PNG image, a video such as MP4, MKV, MPEG-TS or H.264, or a packet capture"
