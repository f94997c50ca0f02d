# Through nvidia-smi, under a sudo rule that asks for no password.
defaults: [nvml]
power_command: sudo -n nvidia-smi -i {uuid} -pl {watts}
lock_clock_command: sudo -n nvidia-smi -i {uuid} -lgc {mhz},{mhz}
unlock_clock_command: sudo -n nvidia-smi -i {uuid} -rgc
