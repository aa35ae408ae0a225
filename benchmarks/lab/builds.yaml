# Two simulated builds whose frames take 40 ms and 50 ms: `tailfault run benchmarks/lab/builds.yaml`.
version: 1
lab: two-site
workloads:
  cameras: {kind: camera, cameras: 4, fps: 12}
faults:
  slow: {kind: delay, link: wan, delay: 5ms}
builds:
  old: {simulator: {vision_batch_time: 40ms, vision_frame_time: 400us}}
  new: {simulator: {vision_batch_time: 50ms, vision_frame_time: 500us}}
schedule: {window: 1s, washout: 0.4s}
