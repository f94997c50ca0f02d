# Run on this machine, one job after another.
_target_: gpujobs.launchers.local.LocalLauncher
mpiexec: null  # with its options, as in [mpirun, --bind-to, none]; null is the mpich wheel's
