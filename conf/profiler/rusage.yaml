# CPU time, peak memory, page faults and context switches of the benchmark's process.
_target_: gpujobs.profilers.rusage.ResourceUsage
