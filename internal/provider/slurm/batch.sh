# The batch job that is one cluster. It runs the agent on each node, and ends when any of those does.
# shellcheck shell=bash disable=SC2154 # aloft writes the variables above this line.

command -v srun >/dev/null || PATH=$PATH:$ALOFT_SLURM_PATH
unset ALOFT_SLURM_PATH
cd / || exit

# put NAME TEXT writes a file for the client, which sees all of it or none.
put() { printf '%s\n' "$2" >"$run/.$1.$BASHPID" && mv -f "$run/.$1.$BASHPID" "$run/$1"; }
explain() { [[ -e $run/reason ]] || put reason "$1"; }
count() { (shopt -s nullglob; set -- "$run/$1".*; echo $#); }
ring() { echo "$SLURM_JOB_ID $1" >"$bell"; }
# A signal that has a trap ends a wait early.
await() { while kill -0 "$1" 2>/dev/null; do wait "$1"; done; }

# contain sets container to the words that run a program in the image, if there is one.
contain() {
  local folder mounts=() gpus=()
  for folder in "$dir" "$HOME" "$workdir"; do
    [[ ! -d $folder || " ${mounts[*]} " == *" $folder:$folder "* ]] || mounts+=("$folder:$folder")
  done
  case $runtime in
    pyxis)
      [[ -z $devices ]] || export NVIDIA_VISIBLE_DEVICES=all
      container=(srun --overlap --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" --mem=0 --cpu-bind=none --mpi=none
        --container-image="$image" --container-mounts="$(IFS=,; echo "${mounts[*]}")"
        --container-writable --container-remap-root --no-container-mount-home
        /bin/sh -c 'unset SLURM_JOBID SLURM_NTASKS SLURM_NPROCS SLURM_PROCID SLURM_LOCALID SLURM_NODEID; exec "$@"' sh)
      ;;
    apptainer | singularity)
      [[ -z $devices ]] || gpus=("--$gpu_kit")
      container=("$runtime" exec "${gpus[@]}" "${mounts[@]/#/--bind=}")
      mkdir "$dir.overlay"
      if "${container[@]}" --fakeroot --overlay "$dir.overlay" "$image" /bin/sh -c : </dev/null 2>/dev/null; then
        container+=(--fakeroot --overlay "$dir.overlay")
      fi
      container+=("$image")
      ;;
    podman)
      [[ -w $XDG_RUNTIME_DIR ]] || unset XDG_RUNTIME_DIR
      [[ -z $devices ]] || gpus=(--device nvidia.com/gpu=all)
      [[ $gpu_kit != rocm ]] || gpus=(--device /dev/kfd --device /dev/dri --group-add keep-groups)
      # systemd would move the container out of the job's cgroup, and so out of its limits.
      container=(podman --cgroup-manager cgroupfs run --rm --user 0:0 --network host --pid host --uts host --security-opt label=disable
        --env 'SLURM_*' --env 'CUDA_*' --env 'ALOFT_*' "${gpus[@]}" --volume=/dev/shm:/dev/shm "${mounts[@]/#/--volume=}"
        --entrypoint '' "$image")
      ;;
  esac
}

# own_address goes by Slurm's address for the node, as its name may not resolve.
own_address() {
  local address
  address=$(scontrol --oneliner show node "$SLURMD_NODENAME" | sed -n 's/.* NodeAddr=\([^ ]*\).*/\1/p')
  { getent ahostsv4 "$address"; hostname -I; } | awk '$1 !~ /^127\./ { print $1; exit }'
}

# node runs the agent until that ends, or until the end of its input tells it to have the agent end.
node() {
  local rank=${SLURM_NODEID:-0} devices=${CUDA_VISIBLE_DEVICES:-$ROCR_VISIBLE_DEVICES} container=() name address agent stub tries=0
  local home=$homes-$SLURM_JOB_ID/head
  ((rank == 0)) || home=${home%head}worker$rank
  ((gpu_count > 0)) || devices=
  trap : TERM
  dir=$(mktemp -d "$(tmpdir)/aloft-$SLURM_JOB_ID.XXXXXX") || exit
  trap 'chmod -R u+rwX "$dir.overlay" 2>/dev/null; rm -rf "$dir" "$dir.overlay"' EXIT
  mkdir -p "$home" && cp "$agents/$(uname -m)/aloft-agent" "$dir" && echo "$digest" >"$dir/digest" || exit

  # A task's own srun is to find the allocation, and none of this step's limits. Without SLURM_JOBID, mpirun uses ssh as it does elsewhere.
  for name in $(compgen -e); do
    case $name in
      SLURM_JOB_* | SLURM_CONF* | SLURM_CLUSTER_NAME) ;;
      SLURM_* | SRUN_* | PMI_* | PMIX_*) unset "$name" ;;
    esac
  done
  export SLURM_OVERLAP=1 ALOFT_LOGIN_HOME=$HOME
  contain
  "${container[@]}" "$dir/aloft-agent" container-init "$dir" </dev/null >>"$dir/agent.log" 2>&1 &
  agent=$!
  address=$(own_address)
  until [[ -s $dir/stub.pid ]]; do
    if ! kill -0 $agent 2>/dev/null; then
      tail -n 5 "$dir/agent.log" >&2
      [[ -z $runtime ]] || explain container
      exit 1
    fi
    if ((tries++ < 100)); then sleep 0.01; else sleep 0.5; fi
  done
  stub=$(<"$dir/stub.pid")
  put "node.$rank" "$(printf '%s\n' "$SLURMD_NODENAME" "$address" "$devices" "$dir" "$home")"
  { read -r _; kill -TERM "$stub"; } <&0 >/dev/null 2>&1 &
  await $agent
  kill -KILL $! 2>/dev/null
  for name in ending.json outcome.json; do [[ ! -s $dir/$name ]] || put $name "$(<"$dir/$name")"; done
  echo ended
  "$dir/aloft-agent" remove "$dir" </dev/null
  exit 0
}

# hear_preemption passes on the SIGTERM that Slurm sends at the start of a GraceTime, which only steps get.
hear_preemption() {
  # shellcheck disable=SC2016 # the step's shell expands it
  srun --overlap --ntasks=1 --gres=none --mem=0 --cpu-bind=none --mpi=none --job-name=aloft-notice \
    /bin/sh -c 'trap "kill $1; exit" TERM; while :; do sleep infinity & wait; done' sh $$
}

# hold keeps its output open for as long as the nodes are wanted. That is not long if no client comes to start their agents.
hold() {
  until (($(count node) >= node_count)); do sleep 1 >/dev/null; done
  if ((node_count == 1)); then (exec </dev/null >/dev/null 2>&1; hear_preemption) & fi
  sleep "${ALOFT_SLURM_PATIENCE:-300}" >/dev/null
  (($(count port) == 0)) || exec sleep infinity
  explain unclaimed
}

if [[ $1 == node ]]; then node; fi

# The cluster may have been taken down as this job was submitted.
[[ $(cat "$run/token") == "$token" && ! -e $run/node.0 ]] || exit
exec 3< <(hold)
holder=$!
trap 'explain time; kill $holder' USR1
trap 'explain signal; kill $holder' TERM
exec 4> >(trap '' TERM; read -r _ && explain agent; kill $holder 2>/dev/null; exec cat >/dev/null)
ring started
if ((node_count == 1)); then
  node <&3 >&4 3<&- 4>&- &
else
  # Given no number of CPUs and no GPUs, the step has all that the job has. With --mem=0 it keeps no memory from other steps.
  env -u SLURM_CPUS_PER_TASK -u SLURM_TRES_PER_TASK srun --overlap --nodes="$node_count" --ntasks="$node_count" --ntasks-per-node=1 \
    --mem=0 --cpu-bind=none --mpi=none --export=ALL --kill-on-bad-exit=1 --wait=0 bash "$run/script" node <&3 >&4 3<&- 4>&- &
fi
await $!
kill $holder 2>/dev/null
explain failure
ring ended
