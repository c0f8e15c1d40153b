# Sourced by run and full: installs the system's tools, and makes a scratch folder for venvs.

export CI=true PIP_DISABLE_PIP_VERSION_CHECK=1
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export GRAPHKILN_CACHE=$scratch/cache
cd "$checkout"

# The MLPerf Tiny models are not in the repository. Without them their tests are left out.
if [[ -z ${GRAPHKILN_MLPERF_TINY:-} && -d ../shared/models/mlperf-tiny ]]; then
    export GRAPHKILN_MLPERF_TINY=$checkout/../shared/models/mlperf-tiny
elif [[ -z ${GRAPHKILN_MLPERF_TINY:-} ]]; then
    echo "The MLPerf Tiny models are NOT tested: GRAPHKILN_MLPERF_TINY is not set"
    export PYTEST_ADDOPTS="${PYTEST_ADDOPTS:-} --deselect tests/lite/test_mlperf_tiny.py"
fi

step() {
    printf '\n== %s (%d s)\n' "$*" "$SECONDS"
}

install_system_packages() {
    local package missing=()
    for package in gcc g++ libc6-dev git mlir-22-tools llvm nodejs graphviz \
        qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross \
        qemu-system-arm qemu-system-misc gcc-arm-none-eabi gcc-riscv64-unknown-elf chromium; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    python3 -c 'import ensurepip, venv' 2>/dev/null || missing+=(python3 python3-dev python3-venv)
    if ((${#missing[@]})); then
        # One unreachable source need not matter: the install fails if it does.
        apt-get update -qq || true
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
    fi
}

# new_venv NAME PIP_ARGUMENT... makes $scratch/NAME, from $PYTHON if that is set.
new_venv() {
    "${PYTHON:-python3}" -m venv "$scratch/$1"
    "$scratch/$1/bin/pip" install --quiet "${@:2}"
}

# The narrower x86-64 targets, as far as this CPU runs them.
other_targets() {
    [[ $(uname -m) == x86_64 ]] || return 0
    echo x86-64
    if grep -qw avx2 /proc/cpuinfo; then echo x86-64-v3; fi
}
