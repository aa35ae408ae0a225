import base64
import email
import io
import json

import numpy as np
import pytest
from PIL import Image

from tailfault.errors import BadInput
from tailfault.workloads.workload import Grid
from tests.workloads.planning import bodies_of, head_of, plan, workload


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


def test_a_folder_must_hold_some_frames_and_not_too_many(tmp_path):
    with pytest.raises(BadInput, match="found no"):
        plan("camera", frames=tmp_path)
    size = sum(len(save_image(tmp_path / f"{number}.jpg", 0)) for number in range(5))
    plan("camera", frames=tmp_path, memory=f"{size}B")
    with pytest.raises(BadInput, match="held in memory"):
        plan("camera", frames=tmp_path, memory=f"{size - 1}B")


def test_real_frames(shared):
    folder = shared / "data/intel-sample-videos/car-frames"
    sent = images_of(plan("camera", grid=Grid(1), frames=folder))
    assert set(sent) == {path.read_bytes() for path in folder.iterdir()}


def body_of(traffic):
    return traffic.script.request(0).partition(b"\r\n\r\n")[2]


def test_a_raw_frame_is_the_file_itself(tmp_path):
    saved = save_image(tmp_path / "1.png", 9)
    traffic = plan("camera", frames=tmp_path, protocol="raw", model="gate cars")
    assert head_of(traffic)[0] == "POST /predictions/gate%20cars HTTP/1.1"
    assert "Content-Type: image/png" in head_of(traffic)
    assert body_of(traffic) == saved
    own = plan("camera", protocol="raw", url="http://127.0.0.1:1/see", headers={"content-type": "a/b"})
    assert head_of(own)[0] == "POST /see HTTP/1.1"
    assert [line for line in head_of(own) if "type" in line.lower()] == ["content-type: a/b"]


def test_a_multipart_frame_is_one_file_of_a_form(tmp_path):
    saved = save_image(tmp_path / "1.jpg", 9)
    request = plan("camera", frames=tmp_path, protocol="multipart", input_name="data").script.request(0)
    (part,) = email.message_from_bytes(request.partition(b"\r\n")[2]).get_payload()
    assert part.get_param("name", header="content-disposition") == "data"
    assert (part.get_content_type(), part.get_payload(decode=True)) == ("image/jpeg", saved)


def test_a_binary_image_follows_its_length(tmp_path):
    saved = save_image(tmp_path / "1.jpg", 9)
    traffic = plan("camera", frames=tmp_path, protocol="binary", shape=[1, 1], model_version=2)
    header, data = body_of(traffic)[: -len(saved) - 4], body_of(traffic)[-len(saved) - 4 :]
    assert head_of(traffic)[0] == "POST /v2/models/default/versions/2/infer HTTP/1.1"
    assert f"Inference-Header-Content-Length: {len(header)}" in head_of(traffic)
    (tensor,) = json.loads(header)["inputs"]
    assert (tensor["shape"], tensor["parameters"]) == ([1, 1], {"binary_data_size": len(data)})
    assert data == len(saved).to_bytes(4, "little") + saved


@pytest.mark.parametrize(
    ("settings", "data"),
    [
        ({"datatype": "UINT8", "shape": [1, 3, 1, 2]}, [255, 0, 0, 51, 0, 255]),
        ({"datatype": "UINT8", "shape": [1, 2, 3], "layout": "NHWC"}, [255, 0, 0, 0, 51, 255]),
        ({"datatype": "UINT8", "shape": [1, 1, 2]}, [76, 59]),
        ({"datatype": "FP32", "shape": [3, 1, 2]}, [1, 0, 0, 0.2, 0, 1]),
    ],
)
def test_a_tensor_holds_the_pixels_in_its_layout(tmp_path, settings, data):
    Image.fromarray(np.array([[(255, 0, 0), (0, 51, 255)]], np.uint8)).save(tmp_path / "1.png")
    (tensor,) = json.loads(body_of(plan("camera", frames=tmp_path, **settings)))["inputs"]
    assert (tensor["shape"], tensor["data"]) == (settings["shape"], pytest.approx(data))


def test_frames_are_resized_and_sixteen_bit_grey_is_scaled(tmp_path):
    Image.fromarray(np.full((64, 64), 0x8000, np.uint16)).save(tmp_path / "thermal.png")
    image = Image.open(io.BytesIO(images_of(plan("camera", frames=tmp_path, resize="32x18"))[0]))
    assert (image.format, image.size, image.getpixel((5, 5))) == ("JPEG", (32, 18), (128, 128, 128))
    assert plan("camera", quality=10).request_bytes < plan("camera", quality=95).request_bytes / 2


def test_tensors_stop_at_the_memory_cap_and_say_so():
    traffic = plan("camera", protocol="grpc", datatype="FP32", memory="2MB")
    assert traffic.description.endswith("602 kB a frame as FP32 [1, 3, 224, 224], by gRPC")
    assert len(traffic.script.messages) == 3
    assert traffic.notes[0].startswith("Only the first 3 frames")
    with pytest.raises(BadInput, match="one frame of 602kB is over"):
        plan("camera", protocol="grpc", datatype="FP32", memory="500kB")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"frames": "rtsp://127.0.0.1/gate"}, "never connects to a camera"),
        ({"resize": 640}, "such as 640x360"),
        ({"datatype": "FP16"}, "no form in JSON"),
        ({"datatype": "FP32", "protocol": "raw"}, "sends an image file"),
        ({"datatype": "FP32", "shape": [1, 224, 224, 3]}, "224 channels in the layout NCHW"),
        ({"datatype": "FP32", "shape": [8, 3, 224, 224]}, "must hold one frame"),
        ({"datatype": "FP32", "resize": "8x8"}, "comes from `shape`"),
        ({"shape": [1, 3, 224, 224]}, "set a `datatype`"),
        ({"layout": "NHWC"}, "set a `datatype`"),
        ({"protocol": "multipart", "headers": {"Content-Type": "a/b"}}, "boundary"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        workload("camera", **settings)
