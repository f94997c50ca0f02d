# NERSC's Perlmutter fixes the power limit for each job.
defaults: [nvml]
power_option: --gpu-power={watts}
