# Peak arithmetic rate: chains of fused multiply-adds in registers.
_target_: gpujobs.benchmarks.builtin.Builtin
kernel: maxflops
n: null       # a problem size that replaces the one of the size class
timeout: 900  # seconds beyond the window after which it counts as hung
