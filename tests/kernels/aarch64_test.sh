#!/bin/sh
# Usage: aarch64_test.sh SOURCE_DIR
# Cross-compiles the portable kernels and compares them with the reference under emulation.
set -eu

for tool in aarch64-linux-gnu-g++ qemu-aarch64; do
  if ! command -v "$tool" >/dev/null; then
    echo "Skipped: $tool is not installed (Debian: g++-aarch64-linux-gnu and qemu-user)."
    exit 77
  fi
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
