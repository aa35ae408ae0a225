"""Films in which each frame's shade gives its number, saved as recorders and packet sniffers save them."""

import base64
import io
import re
import struct
import sys

import av
import numpy as np
import pytest
from PIL import Image

from tailfault.errors import BadInput
from tailfault.workloads.camera.frames import read_frames
from tests.workloads.planning import plan

FRAMES, FPS, SHADE_STEP = 30, 30, 8


def film(path, container=None, stamps=range(FRAMES)):
    noise = np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8)
    with av.open(str(path), "w", format=container) as output:
        options = {"qp": "5", "x264-params": "keyint=10:scenecut=0:bframes=0"}
        stream = output.add_stream("libx264", rate=FPS, width=64, height=64, options=options)
        for number, stamp in enumerate(stamps):
            pixels = np.vstack([np.full((32, 64, 3), SHADE_STEP * number, np.uint8), noise])
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = stamp
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return path


def numbers_in(frames):
    return [round(Image.open(io.BytesIO(image)).getpixel((8, 8))[1] / SHADE_STEP) for image in frames.images]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264", "vidéo 1:2.MOV"])
def test_a_video_is_sampled_at_the_cameras_rate(tmp_path, name):
    path = film(tmp_path / name)
    assert numbers_in(read_frames(path, 10)) == list(range(0, FRAMES, 3))
    assert numbers_in(read_frames(path, 30)) == list(range(FRAMES))
    assert any("no timestamps" in note for note in read_frames(path, 10).notes) == name.endswith("h264")


def test_a_camera_faster_than_its_video_repeats_frames_that_are_held_once(tmp_path):
    traffic = plan("camera", cameras=1, fps=60, frames=film(tmp_path / "a.mp4"))
    assert len(traffic.script.messages) == FRAMES
    assert list(traffic.script.choice[:5]) == [0, 0, 1, 1, 2]


def test_a_recording_may_begin_and_end_anywhere(tmp_path):
    path = film(tmp_path / "a.ts")
    whole = path.read_bytes()
    path.write_bytes(whole[188 * 8 : -700])
    assert numbers_in(read_frames(path, 30))[:12] == list(range(10, 22))


def test_a_jump_in_the_timestamps_is_closed_up(tmp_path):
    frames = read_frames(film(tmp_path / "a.mkv", stamps=[0, 1, 2, 9000, 9001]), 30)
    assert numbers_in(frames) == [0, 1, 2, 3, 4]
    assert frames.notes == ("Jumps in the timestamps of a.mkv are closed up: 1.",)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.mp4", b"", "is empty"),
        ("a.mp4", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.mp4", b"\0\0\0\x10ftypisom\0\0\0\0", "before its index"),
        ("a.txt", b"some notes\n" * 50, "not a JPEG or PNG image, a video"),
        ("a.ffconcat", b"ffconcat version 1.0\nfile real.ts\n", "only points to a video"),
        ("a.m3u8", b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.ts\n#EXT-X-ENDLIST\n", "only points"),
        ("a.pcap", b"\xd4\xc3\xb2\xa1", "header is cut short"),
        ("a.pcap", struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, 1), "no RTP video"),
    ],
)
def test_what_is_no_video_is_named(tmp_path, name, content, complaint):
    film(tmp_path / "real.ts")
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInput, match=f"{name}: .*{complaint}"):
        read_frames(tmp_path / name)


def test_the_missing_extra_names_itself(tmp_path, monkeypatch):
    path = film(tmp_path / "a.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "tailfault.workloads.camera.video", raising=False)
    with pytest.raises(BadInput, match=re.escape('pip install ".[video]"')):
        read_frames(path)


def test_a_real_video(shared):
    frames = read_frames(shared / "data/intel-sample-videos/bottle-detection.mp4", 2)
    assert (len(frames.images), frames.notes) == (80, ())
    assert Image.open(io.BytesIO(frames.images[-1])).size == (640, 360)


class Datagrams(io.RawIOBase):
    def __init__(self):
        self.sent = []

    def writable(self):
        return True

    def write(self, data):
        self.sent.append(bytes(data))
        return len(data)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """FFmpeg's own RTP and RTCP packets, with a sequence number that wraps, and its SDP's parameter sets."""
    wire = Datagrams()
    options = {"seq": "65530", "packetsize": "500"}
    with (
        av.open(str(film(tmp_path_factory.mktemp("rtp") / "a.mp4"))) as source,
        av.open(wire, "w", format="rtp", container_options=options) as output,
    ):
        stream = output.add_stream_from_template(source.streams.video[0])
        configuration = source.streams.video[0].codec_context.extradata
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    end = 8 + int.from_bytes(configuration[6:8])
    picture_set = configuration[end + 3 : end + 3 + int.from_bytes(configuration[end + 1 : end + 3])]
    sets = b",".join(map(base64.b64encode, (configuration[8:end], picture_set)))
    return (
        wire.sent,
        b"RTSP/1.0 200 OK\r\n\r\na=rtpmap:96 H264/90000\r\na=fmtp:96 sprop-parameter-sets=%b\r\n" % sets,
    )


def ethernet(protocol, segment):
    header = struct.pack("!BxH4xBB2x4s4s", 0x45, 20 + len(segment), 64, protocol, b"\1\1\1\1", b"\2\2\2\2")
    return bytes(12) + b"\x08\0" + header + segment


def udp(data):
    return ethernet(17, struct.pack("!4H", 5000, 5000, 8 + len(data), 0) + data)


def tcp(stream):
    return [
        ethernet(6, struct.pack("!HHI4xB7x", 554, 5000, (at - 999) % 2**32, 0x50) + stream[at : at + 300])
        for at in range(0, len(stream), 300)
    ]


def pcap(packets):
    records = (struct.pack("<8xII", len(packet), len(packet)) + packet for packet in packets)
    return struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, 1) + b"".join(records)


def pcapng(packets):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    opening = block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)) + block(1, struct.pack("<H6x", 1))
    return opening + b"".join(
        block(6, struct.pack("<12xII", len(each), len(each)) + each) for each in packets
    )


@pytest.mark.parametrize("save", [pcap, pcapng])
@pytest.mark.parametrize("interleaved", [False, True])
def test_a_packet_capture_plays_despite_reordering_and_repeats(tmp_path, session, save, interleaved):
    rtp, description = session
    if interleaved:
        packets = tcp(description + b"".join(b"$\0" + len(each).to_bytes(2) + each for each in rtp))
    else:
        packets = tcp(description) + [udp(each) for each in rtp]
    packets[5:7] = packets[6], packets[5], packets[6]
    (tmp_path / "camera.cap").write_bytes(save(packets))
    frames = read_frames(tmp_path / "camera.cap", 10)
    assert (numbers_in(frames), frames.notes) == (list(range(0, FRAMES, 3)), ())


def test_what_a_capture_lost_is_said(tmp_path, session):
    rtp, description = session
    packets = tcp(description) + [udp(each) for each in rtp[:-4] + rtp[-3:]]
    (tmp_path / "a.pcap").write_bytes(pcap(packets)[:-5])
    frames = read_frames(tmp_path / "a.pcap", 10)
    assert numbers_in(frames)[:8] == list(range(0, 24, 3))
    assert frames.notes[:2] == (
        "RTP packets missing from a.pcap: 1.",
        "Packets cut short in a.pcap, and left out: 1.",
    )
