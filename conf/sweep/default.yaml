# Compute, bandwidth and BLAS, with and without a profiler, at three power limits.
axes:
  benchmark: [maxflops, triad, gemm]
  profiler: [none, rusage]
  power_limit: [default, 85%, 70%]
