# Your own program, run once on each device. Start your file with `defaults: [command]`.
_target_: gpujobs.benchmarks.command.Command
command: null     # the program and its arguments; no shell is involved
mode: per_device
timeout: null     # seconds
estimate: null    # seconds that a run takes, for packing jobs; null takes the timeout, or else 60
metrics: {}       # name: {pattern: '([\d.]+) steps/s', unit: steps/s}; the first is the primary one
