#!/usr/bin/env bash
# Builds the SPIR-V modules: build.sh DPCPP_PREFIX OUTPUT_FOLDER. `make spirv` calls it.
set -euo pipefail
prefix=$(realpath "$1") output=$(realpath "$2")
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A module for each dtype, because Arc A-series GPUs refuse any module that has a double.
for dtype in float32 float16 bfloat16 float64; do
  # Arguments must stay in source order, and positions must round as the OpenCL kernels' do.
  "$prefix/bin/icpx" -fsycl -fsycl-device-only -O2 -fno-sycl-dead-args-optimization \
    -ffp-model=precise -ffp-contract=off -fno-strict-aliasing -Werror -Wno-overriding-option \
    "-D${dtype^^}" roi_align.cpp -o "$work/module.bc"
  # Left to itself, icpx uses extensions of SPIR-V that older drivers refuse.
  "$prefix/bin/compiler/llvm-spirv" -spirv-max-version=1.4 -spirv-ext=-all "$work/module.bc" \
    -o "$output/roi_align.$dtype.spv"
done
