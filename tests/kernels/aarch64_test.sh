#!/usr/bin/env bash
# Usage: aarch64_test.sh SOURCE_DIR
# Cross-compiles the portable kernels and compares them with the reference under emulation.
set -eu
# shellcheck source=tests/harness/skip.bash
source "$(dirname "$0")/../harness/skip.bash"

for tool in aarch64-linux-gnu-g++ qemu-aarch64; do
  command -v "$tool" >/dev/null ||
    skip_or_fail "$tool (Debian: g++-aarch64-linux-gnu and qemu-user)"
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cd "$1"
aarch64-linux-gnu-g++ -std=c++20 -O2 -ffp-contract=off -Wall -Wextra -Wshadow \
  -Wno-missing-field-initializers -static -I. -Iinclude \
  -DHUDDLE_VARIANT_ENTRY=fold_portable -DHUDDLE_VECTOR_BYTES=16 \
  kernels/fold.cc kernels/types.cc kernels/variant.cc \
  tests/kernels/compare_main.cc tests/kernels/comparison.cc tests/kernels/reference.cc \
  -o "$scratch/compare"
qemu-aarch64 "$scratch/compare"
