#!/usr/bin/env bash
# A real Slurm cluster, set up as ParallelCluster sets it up, that lives until its standard input ends.
#
#   slurm.sh FOLDER     reads FOLDER/cluster.conf, which names the nodes and partitions
#
# It has its own users, network and processes, so it needs no root, reaches only its own loopback
# and leaves nothing running. FOLDER/bin holds the commands that reach it from outside.
#
# Small scripts stand in for ParallelCluster's programs, unless HEADROOMD_TEST_SLURM names a folder
# that install_parallelcluster.sh has filled with the real ones.
set -euo pipefail
if [[ ${2:-} != inside ]]; then
  # nsenter joins the namespaces of this process, which unshare replaces.
  exec unshare --map-user=1 --map-group=1 --keep-caps --net --uts --pid --mount-proc --kill-child "$0" "$1" inside $$
fi
root=${HEADROOMD_TEST_SLURM:?run the tests with tests/run}
folder=$1 outside=$3 rig=$(dirname "$(realpath "$0")")
cd "$folder"
mkdir bin state
touch boots
export PATH=$root/usr/sbin:$root/usr/bin:$PATH:/usr/sbin
plugins=$(echo "$root"/usr/lib/*/slurm-wlm)
export LD_LIBRARY_PATH=$plugins:${plugins%/*} SLURM_CONF=$folder/slurm.conf

ip link set lo up
# With 127.0.0.1 alone, the C library resolves no IPv4 address at all.
ip address add 127.0.0.2/8 dev lo
hostname localhost

script() {
  printf '#!/usr/bin/env bash\nexport PATH=%q LD_LIBRARY_PATH=%q SLURM_CONF=%q\n%s\n' \
    "$PATH" "$LD_LIBRARY_PATH" "$SLURM_CONF" "$2" >"$1"
  chmod +x "$1"
}
for command in scontrol sinfo squeue sbatch scancel; do
  script "bin/$command" "exec nsenter --target $outside --user --net --preserve-credentials $command \"\$@\""
done

use_stand_ins() {
  # A slurmd stands for an instance. It boots unless the test holds it up with the file `slow`.
  # Like ParallelCluster's since 3.8, this program fails a node that no job in the resume file names.
  # Static nodes pass, since the tests launch them through it in place of clustermgtd.
  script resume "cd $folder
./suspend \"\$1\" 2>/dev/null
named=\$(grep -oE '\"nodes(_resume)?\": *\"[^\"]+' \"\$SLURM_RESUME_FILE\" | cut -d'\"' -f4 | xargs -rn1 scontrol show hostnames)
for node in \$(scontrol show hostnames \"\$1\"); do
  if [[ \$node == *-dy-* ]] && ! grep -qx \"\$node\" <<<\"\$named\"; then
    scontrol update NodeName=\$node State=DOWN 'Reason=(Code:InvalidNodenameError)Failure when resuming nodes'
    continue
  fi
  echo \"\$node\" >>boots
  # Slurm counts in whole seconds, and ignores a node that seems to have booted before it was resumed.
  (sleep 1; while [[ -e slow ]]; do sleep 0.1; done
   exec slurmd -b -N \"\$node\" -d $root/usr/sbin/slurmstepd) </dev/null &>/dev/null &
done"
  script suspend "cd $folder
for node in \$(scontrol show hostnames \"\$1\"); do
  kill -KILL \$(cat \"slurmd-\$node.pid\") && rm -f \"slurmd-\$node.pid\"
done"
}

use_parallelcluster() {
  mkdir -p pcluster/bin etc/pcluster log/parallelcluster
  # Their logs have a fixed path. Only this cluster's processes see the mount.
  mount --bind log /var/log
  ln -s "$root/usr/bin" slurm-bin
  export PATH=$folder/pcluster/bin:$PATH
  script pcluster/bin/sudo 'exec "$@"'
  script pcluster/bin/get-compute-fleet-status.sh "cat $folder/fleet"
  script pcluster/bin/update-compute-fleet-status.sh "printf '{\"status\": \"%s\"}' \$2 >$folder/fleet"
  update-compute-fleet-status.sh --status RUNNING
  # slurmctld gives its programs an empty environment, so each script sets the whole of it.
  environment="source $rig/no_accounts.sh
export AWS_ENDPOINT_URL=http://127.0.0.1:5000 AWS_DEFAULT_REGION=\$AWS_REGION CONFIG_FILE=$folder/pcluster/conf
export PYTHONPATH=$root/python PYTHONPYCACHEPREFIX=$root/bytecode
export SLURM_CONF=$SLURM_CONF SLURM_BINARIES_DIR=$folder/slurm-bin"
  for program in clustermgtd slurm_resume slurm_suspend slurm_fleet_status_manager; do
    script "pcluster/bin/$program" "resume_file=\$SLURM_RESUME_FILE
$environment
SLURM_RESUME_FILE=\$resume_file exec python $root/python/bin/$program \"\$@\""
  done
  script pcluster/bin/head-node "$environment
MOTO_EC2_LOAD_DEFAULT_AMIS=false exec python $rig/parallelcluster.py $root/usr/sbin/slurmstepd"
  script bin/slurm_fleet_status_manager "exec nsenter --target $outside --user --net --mount --preserve-credentials \\
  slurm_fleet_status_manager \"\$@\""
  ln -s pcluster/bin/slurm_resume resume
  ln -s pcluster/bin/slurm_suspend suspend
}

if [[ -d $root/python ]]; then use_parallelcluster; else use_stand_ins; fi

(umask 077 && head -c 32 /dev/urandom >jwt.key && head -c 64 /dev/urandom >munge.key)
# No cgroup is used. Naming version 1 keeps slurmd from looking for systemd.
echo CgroupPlugin=cgroup/v1 >cgroup.conf
cat - cluster.conf >slurm.conf <<END
ClusterName=rig
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
PluginDir=$plugins
AuthInfo=socket=$folder/munge.sock
AuthAltTypes=auth/jwt
AuthAltParameters=jwt_key=$folder/jwt.key
StateSaveLocation=$folder/state
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdSpoolDir=$folder/spool-%n
SlurmdPidFile=$folder/slurmd-%n.pid
SlurmdLogFile=$folder/slurmd-%n.log
SlurmdParameters=config_overrides
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PrivateData=cloud
ReturnToService=1
ReconfigFlags=KeepPartState
SlurmctldParameters=idle_on_node_suspend,power_save_interval=1
ResumeProgram=$folder/resume
SuspendProgram=$folder/suspend
ResumeTimeout=600
END

munged --foreground --force --key-file="$folder/munge.key" --socket="$folder/munge.sock" --origin=127.0.0.1 \
  --pid-file="$folder/munged.pid" --seed-file="$folder/munge.seed" &>munged.log &
until [[ -S munge.sock ]]; do sleep 0.05; done
slurmctld -D -c &>slurmctld.log &
rest_plugin=openapi/v0.0.38
[[ ! -e $plugins/openapi_slurmctld.so ]] || rest_plugin=slurmctld
SLURM_JWT=daemon SLURMRESTD_SECURITY=disable_user_check \
  slurmrestd -a rest_auth/jwt -s "$rest_plugin" "unix:$folder/slurmrestd.sock" &>slurmrestd.log &
[[ ! -d $root/python ]] || head-node &>parallelcluster.log &
cat >/dev/null
