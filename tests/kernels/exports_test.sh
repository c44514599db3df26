#!/bin/sh
# Usage: exports_test.sh NM SOURCE_DIR COMPILER
# Without optimisation nothing is inlined, so every function that a variant shares with other
# objects shows up as a symbol. kernels/variant.h says why there must be none.
set -eu

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cd "$2"
"$3" -std=c++20 -O0 -fno-exceptions -I. -Iinclude -mavx512f -mavx512bw -mavx512vl -mavx512dq \
  -DHUDDLE_VARIANT_ENTRY=fold_avx512 -DHUDDLE_VECTOR_BYTES=64 \
  -c kernels/variant.cc -o "$scratch/variant.o"
"$1" --extern-only --defined-only --demangle "$scratch/variant.o" | tee "$scratch/symbols"
grep -q fold_avx512 "$scratch/symbols"
test "$(wc -l <"$scratch/symbols")" -eq 1
