axes:
  benchmark: [app, world, flaky, broken]
  profiler: [none, rusage]
  power_limit: [default, 250, 500]  # the last is out of the stand-in's range, and so is skipped
  nodes: each
  devices: 2
  warmup: 0
  repeats: 2
  telemetry.interval: 0.5
exclude:
  - {benchmark: [world, flaky, broken], power_limit: [250, 500]}
  - {benchmark: [world, flaky, broken], profiler: rusage}
  - {profiler: rusage, power_limit: [250, 500]}
