#!/bin/bash
# Submits a sweep to a Ray cluster's Jobs API, so that its driver runs there and you can log off.
# usage: scripts/submit_ray_job.sh http://HEAD:8265 sweep.toml /persistent/directory/on/the/head [options of lcrc run]
# It needs ray[default] here, lcrc-dist on the head node, and the cluster's token in RAY_AUTH_TOKEN.
# The sweep file's directory is uploaded, without lcrc-runs/ and the paths in a .rayignore file.
# Submitting again continues the sweep.
set -euo pipefail

(($# >= 3)) || { sed -n '3s/^# //p' "$0" >&2; exit 2; }
address=$1 sweep_file=$2 output_directory=$3
shift 3
[[ -f $sweep_file ]] || { echo "the sweep file $sweep_file does not exist" >&2; exit 2; }
# A job's working directory is deleted when the job ends, and the results would be lost with it.
[[ $output_directory == /* ]] || { echo "the output directory must be absolute; got $output_directory" >&2; exit 2; }

# By default Ray omits the files that git ignores, which usually include the data.
export RAY_RUNTIME_ENV_IGNORE_GITIGNORE=1
exec ray job submit --address "$address" --working-dir "$(dirname "$sweep_file")" \
  --runtime-env-json '{"excludes": ["lcrc-runs/", ".venv*/"]}' -- \
  lcrc run "$(basename "$sweep_file")" --out "$output_directory" --address auto "$@"
