# Submit with sbatch, and start one rank per device with srun.
_target_: gpujobs.launchers.slurm.SlurmLauncher
partition: null
account: null
qos: null
constraint: null
time: 1:00:00  # of each job, in any of Slurm's forms
mpi: pmi2      # srun's --mpi value; the mpich wheel needs pmi2
setup: []      # shell lines to run before srun, such as `module load cuda`
sbatch: []     # more options for sbatch, as in [--exclusive, --mem=64G]
srun: []       # more options for srun
