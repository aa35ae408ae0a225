# Eight cameras at a terminal gate, each sending 12 generated frames a second to a vision model.
# Add `frames: FOLDER` for your own images, and `url` and `model` for your own server.
kind: camera
cameras: 8
fps: 12
deadline: 100ms
timeout: 1s
