"""Runs in Triton's Python backend, as each of the rig's models. What it does depends on its name."""

import base64
import hashlib
import io
import json
import os
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as triton
from PIL import Image


def pixels_in(values):
    if values.dtype == object:
        (image,) = values.ravel()
        # Triton hands on a JSON string as it is written.
        return np.asarray(Image.open(io.BytesIO(image if image[0] > 127 else base64.b64decode(image))))
    if values.dtype == np.uint8:
        return values[0]
    return np.rint(values[0].astype(float).transpose(1, 2, 0) * 255).astype(np.uint8)


class TritonPythonModel:
    def initialize(self, arguments):
        self.name = json.loads(arguments["model_config"])["name"]

    def execute(self, requests):
        if self.name == "narrow":
            time.sleep(0.5)
        return [self.answer(request) for request in requests]

    def answer(self, request):
        if self.name == "broken":
            return triton.InferenceResponse([], triton.TritonError("out of memory"))
        (tensor,) = request.inputs()
        pixels = pixels_in(tensor.as_numpy())
        if self.name == "witness":
            with Path(os.environ["SEEN"]).open("a") as seen:
                print(tensor.name(), hashlib.sha256(pixels.tobytes()).hexdigest(), file=seen)
        kind = np.float16 if self.name == "half" else np.float32
        return triton.InferenceResponse([triton.Tensor("brightest", np.full((1, 1), pixels.max(), kind))])
