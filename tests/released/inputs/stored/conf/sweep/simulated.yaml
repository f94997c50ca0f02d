axes:
  benchmark: gemm
  power_limit: [default, 85%]
  backend: simulated
  devices: 3
  warmup: 0
  duration: 3
  simulation.slow_gpu: 2
  simulation.slow_pct: 20
  telemetry.interval: 1
