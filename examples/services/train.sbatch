#!/bin/bash
# Trains through a cluster's manager. Submit it with `sbatch train.sbatch SCRIPT [ARGUMENTS]`.
#SBATCH --job-name=train
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
# Ranks keep slurmd's limits, since a login node's `ulimit -l` is often too low for verbs.
#SBATCH --propagate=NONE
set -euo pipefail

export EPIC_MANAGER=manager.example.com:4790 EPIC_MANAGER_CA=/etc/epicc/ca.pem
EPIC_TOKEN=$(</etc/epicc/jobs.token)
export EPIC_TOKEN
# Slurm's tasks have no CAP_NET_RAW, which the software transport needs.
export EPIC_TRANSPORT=verbs

nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
first=${nodes%%$'\n'*}

# A program that calls epic.connect() or epic_connect() needs only `srun PROGRAM`: it reads Slurm's variables.
# torchrun's --nproc-per-node must not exceed the spec's ranks_per_host.
srun --kill-on-bad-exit=1 --propagate=NONE /opt/epicc/bin/torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node 1 \
    --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first:29500" "$@"
