#!/usr/bin/env bash
# Runs a campaign on a real one-node SLURM through an interruption, a vanished job and several wall times, and
# compares its table with a local one. It takes about six minutes, as root, with the extra "cluster" and Debian's slurmctld, slurmd and slurm-client.
# SLURM runs without authentication, so it gets a network of its own, with nothing but loopback.
set -euo pipefail
if [ "${1:-}" != inside ]; then
  exec unshare --net bash "$0" inside
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo # Without a second address, SLURM's name lookups fail.

scratch=$(mktemp -d)
daemons=()
stop() {
  scancel --user "$(id -un)" || true
  for _ in $(seq 30); do [ -z "$(squeue --noheader)" ] && break || sleep 1; done
  kill "${daemons[@]}"
  wait
  rm -rf "$scratch"
}
cd "$scratch"
export SLURM_CONF=$scratch/slurm.conf
cat >slurm.conf <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation=$scratch
SlurmdSpoolDir=$scratch
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc=$scratch/ended
KillWait=5
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=4 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES State=UP
CONF
for daemon in slurmctld slurmd; do
  $daemon -D >$daemon.log 2>&1 &
  daemons+=($!)
done
trap stop EXIT
for _ in $(seq 30); do sinfo --noheader | grep -q idle && break || sleep 1; done

cat >simulator.sh <<'SH'
[ -n "$SLURM_JOB_ID" ] && sleep 10
printf 'observable,value\ny,%s\nz,%s\n' "$1" "$2" >result.csv
SH
cat >campaign.toml <<'TOML'
[parameters]
a = { low = 0, high = 1 }
[design]
runs = 73
[simulator]
command = ["sh", "{here}/simulator.sh", "{a}", "{seed}"]
[queue]
kind = "slurm"
jobs = 2
cores = 2
memory = "1GB"
walltime = "00:01:00"
interface = "lo"
TOML
calib=("${PYTHON:-python3}" -m calib)
"${calib[@]}" simulate campaign.toml --out local --local --jobs 1

# Ctrl-C, once some runs have finished. Without job control, a background command would ignore it.
set -m
"${calib[@]}" simulate campaign.toml --out queued &
campaign=$!
set +m
for _ in $(seq 120); do compgen -G "queued/campaign-state/records/*.npz" >/dev/null && break || sleep 1; done
kill -INT $campaign
status=0
wait $campaign || status=$?
test $status = 130
test -z "$(squeue --noheader --states PENDING,RUNNING)"
test -z "$(find queued -name '.dask-jobqueue*')"

# The next two jobs are cancelled behind the campaign's back, before they start.
scontrol update PartitionName=main State=DOWN
(
  for _ in $(seq 60); do [ "$(squeue --noheader --states PENDING | wc -l)" = 2 ] && break || sleep 1; done
  scancel --state PENDING
  scontrol update PartitionName=main State=UP
) &
time timeout 900 "${calib[@]}" simulate campaign.toml --out queued 2>&1 | tee said

grep -q "so it is replaced" said
grep -q Repeating said
cmp local/runs.csv queued/runs.csv
test ! -e queued/failures.csv
test -z "$(squeue --noheader --states PENDING,RUNNING)"
timeouts=$(grep -c JobState=TIMEOUT ended)
test "$timeouts" -ge 4
echo "The tables are equal, after an interruption and two vanished jobs. $timeouts jobs met their wall time, two at a time. No job is left."
