"""Runs in KServe's own environment. Its one model decodes each frame and notes the pixels that it saw."""

import base64
import hashlib
import io
import sys
from pathlib import Path

import numpy as np
from kserve import InferOutput, InferResponse, Model, ModelServer
from PIL import Image


class Witness(Model):
    def __init__(self):
        super().__init__("witness")
        self.ready = True

    async def predict(self, payload, headers=None, response_headers=None):
        (tensor,) = payload.inputs
        values = tensor.as_numpy()
        if tensor.datatype == "BYTES":
            (image,) = values.ravel()
            image = base64.b64decode(image) if isinstance(image, str) else image
            pixels = np.asarray(Image.open(io.BytesIO(image)))
        elif tensor.datatype == "UINT8":
            pixels = values[0]
        else:
            pixels = np.rint(values[0].astype(float).transpose(1, 2, 0) * 255).astype(np.uint8)
        with Path(sys.argv[1]).open("a") as seen:
            print(tensor.name, hashlib.sha256(pixels.tobytes()).hexdigest(), file=seen)
        output = InferOutput("brightest", [1], "INT64", data=[int(pixels.max())])
        return InferResponse(payload.id or "0", self.name, [output])


if __name__ == "__main__":
    ModelServer(http_port=8080, grpc_port=8081, enable_latency_logging=False).start([Witness()])
