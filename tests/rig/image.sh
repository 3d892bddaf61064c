#!/usr/bin/env bash
# Builds the Dockerfile with buildah, on stand-ins for its two base images, so that no registry is needed. Run it as root.
# It leaves the image's files in target/rig/image/root, and its settings in target/rig/image/image.json.
#
# The build uses this host's Rust toolchain and CARGO_HOME, offline. HEADROOMD_TEST_RELEASE_TARGET names a Cargo target
# folder for it to use, so that the dependencies of an earlier release build are not compiled again.
set -euo pipefail
umask 022
cd "$(dirname "$0")/../.."
if [[ $EUID != 0 ]]; then
  echo "tests/rig/image.sh: run this as root" >&2
  exit 1
fi
rig=$(realpath -m target/rig/image)
target=$(realpath -m "${HEADROOMD_TEST_RELEASE_TARGET:-$rig/target}")
cargo_home=${CARGO_HOME:-$HOME/.cargo}
toolchain=$(rustc --print sysroot)
mirror=http://deb.debian.org/debian

builder=docker.io/library/rust:1.95-bookworm
runtime=gcr.io/distroless/cc-debian13:nonroot
# The real builder has these packages and many more.
builder_packages=(g++ libc6-dev libssl-dev make perl pkg-config zlib1g-dev)
# The real runtime has exactly these, unpacked without their dependencies. The lists are in distroless's config.bzl files.
runtime_packages=(
  base-files media-types netbase tzdata tzdata-legacy
  libc6 libssl3t64 libzstd1 zlib1g
  gcc-14-base libgcc-s1 libgomp1 libstdc++6
)

buildah() { command buildah --root "$rig/storage" --runroot "$rig/run" --storage-driver vfs "$@"; }

install_tools() {
  type -P buildah mmdebstrap >/dev/null && return
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends buildah crun mmdebstrap netavark
}

# Takes a name, a root folder, and flags for `buildah config`.
make_image() {
  local container
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$2" /
  buildah config "${@:3}" "$container"
  buildah commit --quiet --rm "$container" "$1"
  rm -rf --one-file-system "$2"
}

make_builder() {
  local root=$rig/builder
  rm -rf --one-file-system "$root"
  # Cargo would compile everything that uses OpenSSL again if its headers looked new.
  SOURCE_DATE_EPOCH=1 mmdebstrap --quiet --variant=essential --include="${builder_packages[*]}" \
    --dpkgopt=force-unsafe-io bookworm "$root.tar" "$mirror"
  make_image "$builder" "$root.tar" --env PATH=/opt/rust/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    --env CARGO_HOME="$cargo_home" --env CARGO_NET_OFFLINE=true
}

make_runtime() {
  local root=$rig/runtime all=$rig/extracted package
  rm -rf --one-file-system "$root" "$all"
  mmdebstrap --quiet --variant=extract --include="${runtime_packages[*]} ca-certificates" \
    --extract-hook="cp -r \"\$1/var/cache/apt/archives\" \"\$1/packages\"" trixie "$all" "$mirror"
  for package in "${runtime_packages[@]}"; do dpkg-deb -x "$all/packages/$package"_*.deb "$root"; done
  mkdir -p "$root/etc/ssl/certs"
  cat "$all"/usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"
  echo 'nonroot:x:65532:65532:nonroot:/home/nonroot:/sbin/nologin' >"$root/etc/passwd"
  echo 'nonroot:x:65532:' >"$root/etc/group"
  install -d -m 700 -o 65532 -g 65532 "$root/home/nonroot"
  rm -rf --one-file-system "$all"
  make_image "$runtime" "$root" --user 65532 --workingdir /home/nonroot \
    --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    --env SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
}

mkdir -p "$rig" "$target"
rm -rf --one-file-system "$rig/root" "$rig/image.json"
install_tools
buildah inspect --type image "$builder" &>/dev/null || make_builder
buildah inspect --type image "$runtime" &>/dev/null || make_runtime

# Cargo reuses what it compiled only if the paths are the same as then.
# The format is Docker's, because OCI's has no health check.
buildah build --isolation chroot --pull-never --format docker --tag headroomd \
  --volume "$toolchain:/opt/rust:ro" --volume "$cargo_home:$cargo_home" \
  --volume "$target:$target" --volume "$target:/src/target" .

container=$(buildah from --pull-never headroomd)
cp -a "$(buildah mount "$container")" "$rig/root"
buildah inspect --type image headroomd >"$rig/image.json"
buildah rm "$container"
buildah rmi headroomd
