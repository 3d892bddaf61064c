#!/usr/bin/env bash
# Stands in for the scontrol, squeue and sbatch of Slurm 23.11, through links with those names.
# It records each call in `calls`, and keeps the cluster in files beside the link.
set -euo pipefail
shopt -s nullglob
cd "${0%/*}"
echo "${0##*/}$(printf ' <%s>' "$@")" >>calls

# A test can have something happen at the very moment of a call.
# Two calls can match at once, and only the one that removes the trigger acts on it.
if [[ $* == $(cat trigger 2>/dev/null) ]] && rm trigger 2>/dev/null; then
  bash -e triggered
fi

replace() {
  cat >"$1~$$"
  mv "$1~$$" "$1"
}
set_state() {
  sed "s/\"state\":\[[^]]*\]/\"state\":[$2]/" "nodes/$1.json" | replace "nodes/$1.json"
}

case "${0##*/} $*" in
  "squeue --all --json --states=all") cat jobs.json ;;
  "scontrol --all --json show nodes")
    records=
    for file in nodes/*.json; do
      name=${file##*/} record=$(<"$file") comment=
      [[ ! -e comments/${name%.json} ]] || comment=$(<"comments/${name%.json}")
      records+=",{\"comment\":\"$comment\",${record#\{}"
    done
    echo "{\"nodes\":[${records#,}],\"errors\":[],\"warnings\":[]}" ;;
  "scontrol --all --oneliner show partition")
    for file in partitions/*.state; do
      name=${file##*/}
      echo "PartitionName=${name%.state} AllowGroups=ALL PreemptMode=OFF State=$(<"$file") TotalCPUs=8"
    done ;;
  "scontrol show config")
    exempt=$(ls exempt | paste -sd,)
    printf '%-23s = %s\n' SelectTypeParameters CR_CPU_MEMORY SLURM_VERSION 23.11.10 \
      SuspendExcNodes "${exempt:-(null)}" SuspendTime "$(<suspend_time)" SuspendTimeout "120 sec" ;;
  "scontrol update SuspendExcNodes+="*) touch "exempt/${2#*=}" ;;
  "scontrol update SuspendExcNodes-="*) rm -f "exempt/${2#*=}" ;;
  "scontrol update PartitionName="*) echo "${3#*=}" | replace "partitions/${2#*=}.state" ;;
  "sbatch --test-only "*) ;;
  # The node boots, and its job has ended, before the next call.
  "sbatch --nodelist="*)
    set_state "${1#*=}" "$(<powered_up)"
    echo $$ ;;
  "scontrol update NodeName="*" State=POWER_DOWN_ASAP "*)
    if grep -q '"IDLE"' "nodes/${2#*=}.json"; then
      set_state "${2#*=}" '"IDLE","CLOUD","POWERED_DOWN"'
    else
      set_state "${2#*=}" '"ALLOCATED","CLOUD","DRAIN","POWER_DOWN"'
    fi ;;
  "scontrol update NodeName="*" State=POWER_DOWN_FORCE "*)
    set_state "${2#*=}" '"IDLE","CLOUD","POWERED_DOWN"' ;;
  "scontrol update NodeName="*" Comment="*)
    if [[ ! -e nodes/${2#*=}.json ]]; then
      echo "slurm_update error: Invalid node name specified" >&2
      exit 1
    fi
    echo "${3#*=}" | replace "comments/${2#*=}" ;;
  *)
    echo "the stand-in does not know: $*" >&2
    exit 1 ;;
esac
