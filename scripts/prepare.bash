# shellcheck shell=bash
# Sourced by the other scripts: installs what is missing, and builds.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Tests and benchmarks fail jobs on purpose, and their records must not push out the user's own.
export XDG_STATE_HOME=$root/build/state

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$@"; exit 1; }

# A need is PACKAGE, or PACKAGE:PROOF if a command or a file shows that it is there some other way.
build_needs=(
  g++:g++ cmake:cmake ninja-build:ninja pkg-config:pkg-config
  libzmq3-dev cppzmq-dev:/usr/include/zmq.hpp libboost-dev prometheus-cpp-dev libssl-dev
  libcli11-dev libspdlog-dev libfmt-dev nlohmann-json3-dev libtomlplusplus-dev libsystemd-dev
  libfabric-dev libhwloc-dev
)
package_needs=(dpkg-dev:dpkg-shlibdeps file:file python3:python3)
test_needs=("${build_needs[@]}" "${package_needs[@]}" libgtest-dev libgmock-dev curl:curl ccache:ccache
  redis-server:redis-server mpich:mpirun.mpich iproute2:ip nftables:nft openssl:openssl
  prometheus:promtool systemd-container:systemd-nspawn systemd:systemd-analyze groff-base:groff)
if [[ $(uname -m) == x86_64 ]]; then
  test_needs+=(g++-aarch64-linux-gnu:aarch64-linux-gnu-g++ qemu-user:qemu-aarch64)
fi

fuzz_needs=(clang:clang++ libclang-rt-dev)
# shellcheck disable=SC2034 # The scripts that source this use it.
lint_needs=("${fuzz_needs[@]}" git:git python3:python3 clang-format:clang-format clang-tidy-22:clang-tidy-22
  libclang-rt-22-dev shellcheck:shellcheck libgloo-dev)

is_met() {
  local package=${1%%:*} proof=${1#*:}
  if [[ $1 == *:/* ]]; then
    [[ -e $proof ]]
  elif [[ $1 == *:* ]]; then
    command -v "$proof" >/dev/null
  else
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null) == \
      installed* ]]
  fi
}

# Older releases of Debian and Ubuntu lack toml++.
require_recent_release() {
  local id version
  read -r id version < <(sh -c '. /etc/os-release && echo "$ID" "${VERSION_ID%%.*}"')
  if [[ -n $version && ($id == debian && $version -lt 12 || $id == ubuntu && $version -lt 24) ]]; then
    die "building from source needs Debian 12 or Ubuntu 24.04, or later. Here, install a wheel:" \
      "scripts/wheel makes one on this system too"
  fi
}

# install_missing NEED...
install_missing() {
  local need missing=()
  for need in "$@"; do
    is_met "$need" || missing+=("${need%%:*}")
  done
  ((${#missing[@]} > 0)) || return 0

  if ! command -v apt-get >/dev/null; then
    say "this is not Debian or Ubuntu, so nothing is installed for you."
    say "if a step fails, install your system's equivalents of: ${missing[*]}"
    return 0
  fi

  [[ " ${missing[*]} " != *" libtomlplusplus-dev "* ]] || require_recent_release

  local advice="as root, run: apt-get update && apt-get install ${missing[*]}"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "packages are missing, and there is no sudo; $advice"
    apt=(sudo "${apt[@]}")
  fi

  say "installing ${missing[*]}"
  # One unreachable source fails the update, though the others may hold all that is needed.
  "${apt[@]}" update >&2 || say "apt-get update failed; trying with the lists that are here"
  # Older releases keep zmq.hpp in libzmq3-dev.
  if ! apt-cache show cppzmq-dev >/dev/null 2>&1; then
    missing=("${missing[@]/#cppzmq-dev/libzmq3-dev}")
  fi
  "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2 ||
    die "could not install the missing packages; $advice"
}

# The GPU kernel and its tests need nvcc, but no GPU. NVIDIA publishes it on PyPI too.
provide_nvcc() {
  if command -v nvcc >/dev/null || [[ -x ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc ]]; then return; fi
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/huddle/cuda
  if [[ ! -e $folder/installed ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_missing python3-venv
    say "installing nvcc in $folder"
    { python3 -m venv "$folder" && "$folder/bin/pip" install --quiet --disable-pip-version-check \
      --target "$folder/packages" --upgrade 'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*'; } >&2 ||
      die "could not install nvcc. Install the CUDA toolkit, and set CUDA_HOME to its folder"
    touch "$folder/installed"
  fi
  export CUDA_HOME=$folder/packages/nvidia/cu13
}

# The tests build the same sources several times.
use_ccache() {
  command -v ccache >/dev/null || return 0
  export CMAKE_C_COMPILER_LAUNCHER=ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$root
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
  export CXX=${CXX:-c++}
}

# configure PRESET [CMAKE ARGUMENT...]
configure() {
  cmake -S "$root" --preset "$@" --log-level=WARNING >/dev/null ||
    die "cmake could not configure the build"
}

# build PRESET [TARGET...]
build() {
  local preset=$1
  shift
  say "building in build/$preset"
  cmake --build "$root/build/$preset" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    --target "${@:-all}" >&2
}
