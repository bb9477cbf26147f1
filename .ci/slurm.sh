# Source this to start a private one-node Slurm on the loopback address. It stops when the shell exits.
slurm_dir=$(mktemp -d)
slurm_host=$(hostname -s)
chmod 755 "$slurm_dir"
mkdir "$slurm_dir"/{state,spool}
head -c 1024 /dev/urandom >"$slurm_dir/munge.key"
chmod 600 "$slurm_dir/munge.key"
export SLURM_CONF=$slurm_dir/slurm.conf CE4L_TEST_SLURM=1
cat >"$SLURM_CONF" <<CONF
ClusterName=ce4l
SlurmctldHost=$slurm_host(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$slurm_dir/munge.socket
StateSaveLocation=$slurm_dir/state
SlurmdSpoolDir=$slurm_dir/spool
SlurmctldPidFile=$slurm_dir/slurmctld.pid
SlurmdPidFile=$slurm_dir/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=$slurm_host NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES State=UP
CONF

slurm_pids=()
trap 'scancel --user="$(id -un)"; kill "${slurm_pids[@]}"; wait "${slurm_pids[@]}" || true; rm -rf "$slurm_dir"' EXIT
munged --foreground --force --socket="$slurm_dir/munge.socket" --key-file="$slurm_dir/munge.key" \
    --pid-file="$slurm_dir/munged.pid" --seed-file="$slurm_dir/munged.seed" >"$slurm_dir/munged.log" 2>&1 &
slurm_pids+=($!)
for _ in {1..50}; do [ -S "$slurm_dir/munge.socket" ] && break; sleep 0.2; done
for daemon in slurmctld slurmd; do
    "$daemon" -D >"$slurm_dir/$daemon.log" 2>&1 &
    slurm_pids+=($!)
done
for _ in {1..60}; do [ "$(sinfo -h -o %t 2>/dev/null)" = idle ] && break; sleep 1; done
[ "$(sinfo -h -o %t)" = idle ] || { tail "$slurm_dir"/*.log; exit 1; }
