#!/usr/bin/env bash
# usage: install.sh toolkit|deepspeed
# Installs into the active environment, and changes nothing that is already right. toolchain.yaml has the settings.
set -euo pipefail

facts=$(python3 "$(dirname "$0")/facts.py")

fact() { sed -n "/: none$/d; s/^$1: //p" <<<"$facts"; }

fail() {
  echo "error: $*" >&2
  exit 1
}

nvcc_version() { nvcc --version 2>/dev/null | sed -n 's/.*release \([0-9]*\.[0-9]*\).*/\1/p' || true; }

conda_program() { echo "${CONDA:-$(type -P mamba micromamba conda | head -n 1)}"; }

conda_install() { "$(conda_program)" install -y -p "$CONDA_PREFIX" "$@"; }

# A virtual environment on top of conda's base must not have things installed into that base.
in_conda() { [ "${CONDA_PREFIX:-}" -ef "$(fact environment)" ] && [ -n "$(conda_program)" ]; }

install_toolkit() {
  local wanted=${CUDA_VERSION:-$(fact "torch cuda")}
  local series
  series=$(cut -d . -f 1,2 <<<"$wanted")
  if [ -z "$wanted" ]; then
    echo "This torch is not built for CUDA, so it needs no toolkit."
    return
  fi
  if [ "$(nvcc_version)" = "$series" ]; then
    echo "The CUDA $series toolkit is already there."
    return
  fi
  in_conda || fail "CUDA $series needs a conda environment to go into: activate one with -e ACTIVATE=..."
  [ "$wanted" != "$series" ] || wanted=$series.0
  if ! conda_install -c "nvidia/label/cuda-$wanted" cuda-toolkit; then
    echo "NVIDIA's channel failed: taking the toolkit's parts from conda-forge."
    # The parts have version numbers of their own; cuda-version picks those that belong together.
    local parts=(cuda-nvcc cuda-cudart-dev cuda-profiler-api lib{cublas,cufft,curand,cusolver,cusparse}-dev)
    [ "${series%.*}" -lt 12 ] || parts+=(libnvjitlink)
    conda_install -c conda-forge "cuda-version=$series" "${parts[@]}"
  fi
  source "$(dirname "$0")/cuda_env.sh"
  [ "$(nvcc_version)" = "$series" ] || fail "nvcc is '$(nvcc_version)' after the install, not $series"
  nvcc --version
}

installed_deepspeed() { python3 -m pip show deepspeed 2>/dev/null | sed -n 's/^Version: //p' || true; }

install_build_tools() {
  if in_conda; then
    conda_install -c conda-forge cmake ninja pybind11 libaio git
    export CFLAGS="-I$CONDA_PREFIX/include ${CFLAGS:-}" LDFLAGS="-L$CONDA_PREFIX/lib ${LDFLAGS:-}" # for libaio
  else
    python3 -m pip install cmake ninja pybind11
  fi
  python3 -m pip install --upgrade pip setuptools wheel
}

install_deepspeed() {
  export TORCH_CUDA_ARCH_LIST=${TORCH_CUDA_ARCH_LIST:-$(fact architectures)}
  if [ -n "$(fact "torch cuda")" ] && [ -z "$TORCH_CUDA_ARCH_LIST" ]; then
    fail "torch sees no card to build for: mend the driver, or give -e TORCH_CUDA_ARCH_LIST=8.0"
  fi
  local stamp build op
  stamp=$(fact environment)/.deepspeed-build
  build="$DEEPSPEED_REPOSITORY $DEEPSPEED_TAG, ops $DEEPSPEED_OPS (all: $DS_BUILD_OPS), torch $(fact torch)"
  build+=", nvcc $(nvcc_version), architectures $TORCH_CUDA_ARCH_LIST"
  if [ "$(cat "$stamp" 2>/dev/null)" = "$(installed_deepspeed): $build" ]; then
    echo "DeepSpeed is already built: $build"
    return
  fi
  install_build_tools
  for op in $DEEPSPEED_OPS; do export "DS_BUILD_$op=1"; done

  # A fresh folder holds no objects from another torch, and is not shared with a node that builds now.
  mkdir -p "$BUILD_DIR"
  scratch=$(mktemp -d "$BUILD_DIR/deepspeed.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  git clone --depth 1 --branch "$DEEPSPEED_TAG" "$DEEPSPEED_REPOSITORY" "$scratch/source"
  # The build needs this environment's torch. The old DeepSpeed goes only once the new one is built.
  python3 -m pip wheel --no-build-isolation --no-deps --verbose --wheel-dir "$scratch" "$scratch/source"
  python3 -m pip uninstall -y deepspeed
  python3 -m pip install "$scratch"/deepspeed-*.whl
  echo "$(installed_deepspeed): $build" >"$stamp"
  echo "Built DeepSpeed: $build"
}

case ${1:-} in
  toolkit | deepspeed) "install_$1" ;;
  *) fail "usage: install.sh toolkit|deepspeed" ;;
esac
