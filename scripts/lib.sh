# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

CACHE_DIR="${XDG_CACHE_HOME:-$HOME/.cache}/tensorslice"

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

# need_packages PACKAGE...: installs those of Debian's packages that are missing. On other systems
# it names them, and leaves it to the build to say which one it cannot find.
need_packages() {
  if ! grep -qsx 'ID=debian' /etc/os-release; then
    say "Not Debian, so nothing is installed. This needs your system's equivalents of: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing Debian's packages: ${missing[*]}"
  mkdir -p "$CACHE_DIR"
  (
    flock 9 # Another script may be installing, and apt would not wait for it.
    "${as_root[@]}" apt-get update -qq 9>&-
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null 9>&-
  ) 9>"$CACHE_DIR/apt.lock"
}

# shellcheck disable=SC2120 # Extra packages are optional.
need_build_packages() {
  need_packages g++ cmake ninja-build ccache pkg-config libabsl-dev libaec-dev libblosc-dev \
    libboost1.81-dev libcli11-dev libcurl4-openssl-dev libdeflate-dev libgrpc++-dev libhdf5-dev \
    libhwy-dev libisal-dev libjpeg-dev \
    liblz4-dev liblzf-dev libpng-dev libprotobuf-dev libpugixml-dev libspdlog-dev libssl-dev \
    libtbb-dev libzstd-dev nlohmann-json3-dev ocl-icd-opencl-dev prometheus-cpp-dev \
    protobuf-compiler protobuf-compiler-grpc "$@"
}

need_micromamba() {
  command -v micromamba >/dev/null || die "this needs micromamba on PATH"
}

# use_python NAME REQUIREMENTS: puts the cached Python environment NAME first on PATH, after
# bringing it up to date with the requirements file.
use_python() {
  local environment="$CACHE_DIR/python-$1" requirements=$2
  if ! cmp -s "$requirements" "$environment/requirements.txt"; then
    need_packages python3-venv ca-certificates
    say "Installing $requirements into $environment"
    [[ -x $environment/bin/pip ]] || python3 -m venv "$environment"
    "$environment/bin/pip" install --quiet --requirement "$requirements"
    cp "$requirements" "$environment/requirements.txt"
  fi
  PATH="$environment/bin:$PATH"
}

# use_conda NAME ENVIRONMENT_FILE: the same for programs and libraries from conda-forge.
use_conda() {
  local prefix="$CACHE_DIR/$1" pins=$2
  if ! cmp -s "$pins" "$prefix/environment.yml"; then
    need_micromamba
    say "Installing $pins into $prefix"
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --file "$pins" >&2 || return
    cp "$pins" "$prefix/environment.yml"
  fi
  PATH="$prefix/bin:$PATH"
}

# configure PRESET [CMAKE_ARGUMENT...]
configure() {
  local launcher=
  if command -v ccache >/dev/null; then launcher=ccache; fi
  cmake --preset "$@" --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER="$launcher" >/dev/null
}

# build_tests PRESET: builds the programs and the tests into build/PRESET.
build_tests() {
  need_build_packages bindfs libgmock-dev libgtest-dev openssl pocl-opencl-icd procps zsh
  say "Building into build/$1"
  configure "$1"
  cmake --build --preset "$1"
}

# build_current TARGET...: builds those targets into build/current/bin, on the compiler and
# libraries that deploy/environment.yml pins. Leaves that set's tools first on PATH.
build_current() {
  local pins=deploy/environment.yml prefix="$CACHE_DIR/current"
  use_conda current "$pins"
  export OCL_ICD_VENDORS=${OCL_ICD_VENDORS:-/etc/OpenCL/vendors} # Its loader looks in $prefix.
  # Packages keep their files' old dates, so Ninja would not notice that they have changed.
  cmp -s "$pins" build/current/environment.yml || rm -rf build/current
  say "Building into build/current"
  CC=gcc CXX=g++ configure release -B build/current -DCMAKE_PREFIX_PATH="$prefix" \
    -DCMAKE_IGNORE_PREFIX_PATH='/;/usr;/usr/local' -DTENSORSLICE_WARNINGS_AS_ERRORS=ON \
    -DTENSORSLICE_BUILD_TESTS=ON -DTENSORSLICE_BUILD_BENCHMARKS=ON
  cp "$pins" build/current/environment.yml
  cmake --build build/current --target "$@" >&2
}

# run_tests BUILD_DIRECTORY: runs the C++ tests, and the end-to-end tests on its programs.
run_tests() {
  need_packages curl
  use_python test tests/requirements.txt
  say "Running the C++ tests"
  ctest --test-dir "$1" --output-on-failure --parallel "$(nproc)" --no-tests=error
  local suites=(tests/formats) log status=0
  if (use_conda servers tests/remote/environment.yml); then
    suites+=(tests/remote)
  else
    [[ -z ${TENSORSLICE_SKIP_NOTHING-} ]] || die "cannot get MinIO"
    say "Skipping tests/remote: MinIO and nginx come from conda-forge, through micromamba"
  fi
  # A suite keeps about one core busy, so two run at a time.
  log=$(mktemp)
  run_suites "$1" "${suites[@]}" >"$log" 2>&1 &
  run_suites "$1" tests/e2e tests/python || status=$?
  wait $! || status=$?
  cat "$log"
  rm "$log"
  return "$status"
}

# run_suites BUILD_DIRECTORY FOLDER...: runs every folder's tests, and fails if any fails.
run_suites() {
  local suite status=0
  for suite in "${@:2}"; do
    say "Running $suite"
    PATH="$PATH:$CACHE_DIR/servers/bin:$CACHE_DIR/servers/sbin" TENSORSLICE_TEST_BIN="$1/bin" \
      pytest "$suite" || status=$?
  done
  return "$status"
}

# Lets the build directories share compiled objects.
export CCACHE_BASEDIR="$PWD" CCACHE_NOHASHDIR=1
CMAKE_BUILD_PARALLEL_LEVEL="${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
export CMAKE_BUILD_PARALLEL_LEVEL
