# OLCF's Frontier fixes the power limit for each job.
defaults: [nvml]
power_option: --gpu-power-cap={watts}
default_power_w: 560
