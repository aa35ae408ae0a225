import base64
import io

import numpy as np
import pytest
from PIL import Image

from tailfault.errors import BadInput
from tailfault.workloads import frames
from tailfault.workloads.workload import Grid
from tests.workloads.planning import bodies_of, plan, workload


def images_of(traffic):
    return [base64.b64decode(body["inputs"][0]["data"][0]) for body in bodies_of(traffic)]


def save_image(path, shade):
    Image.new("L", (64, 64), shade).save(path, "PNG" if path.suffix.lower() == ".png" else "JPEG")
    return path.read_bytes()


def test_load_doubles_the_cameras_and_not_their_rate():
    traffic = plan("camera", load=2, cameras=8, fps=12)
    assert traffic.description == "16 cameras at 12 fps, 12 kB a frame"
    assert (traffic.sources, traffic.notes) == (16, ())
    assert np.allclose(np.diff(traffic.due_s[3::16]), 1 / 12)
    assert np.allclose(np.diff(traffic.due_s), 1 / 192)


def test_a_fractional_load_rounds_the_cameras_and_says_so():
    assert workload("camera", cameras=3, fps=10).rates(1.5) == (30, 50)
    assert plan("camera", load=1.5, cameras=3).notes == ("1.5x of 3 cameras is rounded to 5 cameras.",)
    assert plan("camera", load=0.01).sources == 1


def test_a_burst_is_every_camera_at_one_instant():
    _, together = np.unique(plan("camera", cameras=5, fps=2, sync="burst").due_s, return_counts=True)
    assert list(together) == [5] * 20


@pytest.mark.parametrize("size", [1_000, 12_000, 200_000])
def test_generated_frames_are_real_jpegs_of_about_the_size(size):
    traffic = plan("camera", grid=Grid(0.1), frame_size=f"{size}B")
    (tensor,) = bodies_of(traffic)[0]["inputs"]
    assert (tensor["datatype"], tensor["shape"]) == ("BYTES", [1])
    for image in images_of(traffic):
        assert len(image) == pytest.approx(size, rel=0.1)
        Image.open(io.BytesIO(image), formats=["JPEG"]).load()


def test_a_folder_plays_in_counted_order_without_its_litter(tmp_path):
    names = ["frame1.JPG", "frame2.png", "frame10.Jpeg"]
    saved = [save_image(tmp_path / name, 50 * number) for number, name in enumerate(names)]
    for litter in ("Thumbs.db", ".DS_Store", "._frame1.JPG", "labels.txt"):
        (tmp_path / litter).write_text("not an image")
    traffic = plan("camera", grid=Grid(6), cameras=1, fps=1, frames=tmp_path)

    assert images_of(traffic) == saved * 2
    assert traffic.notes[0].endswith("leaves out labels.txt.")


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png"])
@pytest.mark.parametrize("kept", [0, -40])
def test_a_corrupt_image_is_named(tmp_path, name, kept):
    save_image(tmp_path / "good.jpg", 0)
    (tmp_path / name).write_bytes(save_image(tmp_path / name, 99)[:kept])
    with pytest.raises(BadInput, match=f"{name}: this is not a whole"):
        plan("camera", frames=tmp_path)


def test_a_folder_must_hold_some_frames_and_not_too_many(tmp_path, monkeypatch):
    with pytest.raises(BadInput, match="found no"):
        plan("camera", frames=tmp_path)
    size = len(save_image(tmp_path / "1.jpg", 0))
    save_image(tmp_path / "2.jpg", 0)
    monkeypatch.setattr(frames, "MAX_FRAMES_BYTES", size + 1)
    with pytest.raises(BadInput, match="held in memory"):
        plan("camera", frames=tmp_path)


def test_real_frames(shared):
    folder = shared / "data/intel-sample-videos/car-frames"
    sent = images_of(plan("camera", grid=Grid(1), frames=folder))
    assert set(sent) == {path.read_bytes() for path in folder.iterdir()}
