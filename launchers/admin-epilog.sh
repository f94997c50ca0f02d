#!/bin/sh
# A Slurm Epilog for admins: after each job, put the job's GPUs at the site's limit with their
# clocks unlocked. It reads nothing that a user can write.
#
#   install -m 755 admin-epilog.sh /etc/slurm/gpu-epilog.sh
#   echo 400 >/etc/slurm/gpu-power-limit-w            # on each node
#   slurm.conf:  Epilog=/etc/slurm/gpu-epilog.sh
#
# If it cannot, it exits with 1, and Slurm drains the node rather than run the next job capped.
# The numbers in gres.conf must be those of nvidia-smi, as they are with AutoDetect=nvml.
LIMIT_FILE=/etc/slurm/gpu-power-limit-w
NVIDIA_SMI=/usr/bin/nvidia-smi

[ -n "${SLURM_JOB_GPUS:-}" ] || exit 0
read -r limit_w <"$LIMIT_FILE"
case $limit_w in
'' | *[!0-9.]*) echo "$LIMIT_FILE must hold a number of watts" >&2; exit 1 ;;
esac

status=0
IFS=,
for gpu in $SLURM_JOB_GPUS; do
    "$NVIDIA_SMI" -i "$gpu" -pl "$limit_w" || status=1
    "$NVIDIA_SMI" -i "$gpu" -rgc || true # boards before the V100 have no clock lock
done
exit $status
