# Run the benchmark as it is.
_target_: gpujobs.profilers.base.NoProfiler
