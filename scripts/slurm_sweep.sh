#!/bin/bash
#SBATCH --job-name=lcrc
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@60
#SBATCH --requeue
#
# Starts Ray on the job's nodes and runs a sweep on it.
# usage: sbatch scripts/slurm_sweep.sh sweep.toml [options of lcrc run]
# Activate the environment first. A requeued or resubmitted job continues the sweep.
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address="${nodes[0]}:$((20000 + SLURM_JOB_ID % 10000))"

# Ray listens on the cluster's network, so only this job's token may use it.
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://none
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN
export RAY_worker_niceness=0

# Ray does not see the memory limit of a Slurm job, and would plan with the memory of the whole node.
# A limit of 0 means the whole node.
memory_mb=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))}
memory_options=()
if ((memory_mb > 0)); then
  # 65% for workers and 20% for the data. The rest is for Ray's own processes and the driver.
  memory_options=(--memory=$((memory_mb * 1048576 * 65 / 100)) --object-store-memory=$((memory_mb * 1048576 / 5)))
fi

step_pids=()
trap 'kill "${step_pids[@]}" 2>/dev/null || true; wait' EXIT

start_node() {
  local node=$1
  shift
  # With ray_bootstrap_config.yaml in its home directory, Ray queries no cloud metadata address.
  srun --nodes=1 --ntasks=1 --nodelist="$node" --cpus-per-task="$SLURM_CPUS_PER_TASK" --overlap bash -c '
    export PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local}
    HOME=$(mktemp -d) && echo {} >"$HOME/ray_bootstrap_config.yaml" && exec ray start --block "$@"' \
    ray --num-cpus="$SLURM_CPUS_PER_TASK" --min-worker-port=0 --max-worker-port=0 "${memory_options[@]}" "$@" >&2 &
  step_pids+=($!)
}

start_node "${nodes[0]}" --head --port="${address#*:}" --include-dashboard=false
attempt_count=0
until ray health-check --address="$address" 2>/dev/null; do
  ((++attempt_count < 30)) || { echo "Ray's head did not start at $address" >&2; exit 1; }
  sleep 2
done
# The sweep starts on the nodes that are ready, and uses the others as they join.
for node in "${nodes[@]:1}"; do
  start_node "$node" --address="$address"
done

lcrc run "$@" --address="$address" &
driver_pid=$!
# Slurm sends its SIGTERM before the time limit only to this shell. The trap interrupts the first wait.
trap 'kill -TERM "$driver_pid"' TERM
status=0
wait "$driver_pid" || status=$?
while kill -0 "$driver_pid" 2>/dev/null; do
  wait "$driver_pid" && status=0 || status=$?
done
exit "$status"
