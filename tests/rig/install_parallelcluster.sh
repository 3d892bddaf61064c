#!/usr/bin/env bash
# Installs ParallelCluster's node programs, and a Slurm from a later Debian for them to run under.
#
#   install_parallelcluster.sh FOLDER [SUITE]
#
# It needs no root, and leaves the system's package lists alone.
set -euo pipefail
suite=${2:-trixie}
packages=(aws-parallelcluster-node==3.16.1 retrying==1.4.2)
mkdir -p "$1"
folder=$(realpath "$1")
cd "$folder"
exec 3>lock
flock 3
wanted="$folder $suite ${packages[*]}"
[[ $(cat installed 2>/dev/null) != "$wanted" ]] || exit 0
rm -rf apt debian usr python

# boto3 comes from the environment that has moto.
pip install --quiet --disable-pip-version-check --no-deps --target python "${packages[@]}"

mkdir -p apt/{lists,cache/archives}/partial usr/{bin,sbin,lib/debian}
touch apt/status
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $suite main" >apt/sources.list
apt=(apt-get -qq -o "Dir::Etc::SourceList=$folder/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null
  -o "Dir::State::Lists=$folder/apt/lists" -o "Dir::State::Status=$folder/apt/status"
  -o "Dir::Cache=$folder/apt/cache" -o Acquire::Languages=none -o Debug::NoLocking=true)
"${apt[@]}" update
"${apt[@]}" install --yes --download-only --no-install-recommends \
  slurmctld slurmd slurmrestd slurm-client slurm-wlm-basic-plugins slurm-wlm-jwt-plugin munge patchelf
for package in apt/cache/archives/*.deb; do dpkg-deb -x "$package" debian; done
rm -r apt

# These programs need their own Debian's C library, which would break this system's programs if it
# were on LD_LIBRARY_PATH. So each file names its libraries' folder itself.
plugins=$(echo "$folder"/debian/usr/lib/*/slurm-wlm)
libraries=${plugins%/*}
loader=$(echo "$libraries"/ld-linux-*)
patch() {
  "$loader" --library-path "$libraries" debian/usr/bin/patchelf "$@"
}
patch --force-rpath --set-rpath "$plugins:$libraries" "$plugins"/*.so
ln -s "$plugins" usr/lib/debian/slurm-wlm
for program in bin/{scontrol,sinfo,squeue,sbatch,scancel} sbin/{munged,slurmctld,slurmd,slurmstepd,slurmrestd}; do
  # Debian's alternatives would give the daemons their own names.
  mv "debian/usr/$program-wlm" "usr/$program" 2>/dev/null || mv "debian/usr/$program" "usr/$program"
  patch --set-interpreter "$loader" --force-rpath --set-rpath "$plugins:$libraries" "usr/$program"
done
echo "$wanted" >installed
