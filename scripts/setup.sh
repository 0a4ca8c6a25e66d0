#!/usr/bin/env bash
# Creates .deps/NAME from its pinned files, without root. Does nothing if it already matches them.
# It keeps to what macOS has: bash 3.2 and BSD's tools.
set -euo pipefail
cd "$(dirname "$0")/.."

readonly rattler_requirement="py-rattler==0.30.0"
# Its makers' wheels hold MLX's headers, library, CMake package and, on a Mac, Metal kernels, and no Python.
if [[ $(uname -s) == Darwin ]]; then
  readonly system=osx mlx_requirement="mlx-metal==0.32.5" mlx_needs="Apple silicon, an arm64 Python and macOS 14"
  readonly compiler_advice="Install Xcode's command line tools, 16 or later, with 'xcode-select --install'"
else
  readonly system=linux mlx_requirement="mlx-cpu==0.32.5" mlx_needs="Linux with glibc 2.35"
  readonly compiler_advice="Install GCC 12 or later, as with 'sudo apt install g++' or 'sudo dnf install gcc-c++'"
fi
# Only the source archive holds XGrammar's C++ library.
readonly xgrammar_requirement="xgrammar==0.2.9 --hash=sha256:87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90"
readonly mkl_headers_requirement=mkl-include==2026.1.0

die() {
  echo "error: $*" >&2
  exit 1
}

require_compiler() {
  local compiler
  for compiler in "${CXX:-c++}" "${CXX:-g++}" "${CXX:-clang++}"; do
    # Unquoted, because CXX may hold flags.
    if echo '#include <span>' | $compiler -std=c++20 -fsyntax-only -x c++ - 2>/dev/null; then return; fi
  done
  die "found no working C++20 compiler (tried ${CXX:-c++, g++ and clang++})." \
    "$compiler_advice, or name your compiler in CXX."
}

# A package that is marked "# [linux]" or "# [osx]" is for that system alone.
conda_specs() {
  tr -d '\r' <"$conda_file" | awk -v own="[$system]" '
    /^[a-z]/ { listed = $1 == "dependencies:" }
    listed && $1 == "-" && (substr($4, 1, 1) != "[" || $4 == own) { print $2 }'
}

# All that an environment's contents depend on. That includes its place, which is written into its programs.
pins() {
  if [[ $name == xgrammar* ]]; then
    if [[ -n $toolchain ]]; then cat .deps/portable/.pins; fi
    echo "$xgrammar_requirement"
    grep -v '^#' cmake/xgrammar/CMakeLists.txt
    return
  fi
  echo "$prefix"
  if [[ $name == mlx ]]; then echo "$mlx_requirement"; elif [[ -n $conda_file ]]; then conda_specs; fi
  # The wheels for macOS before 26 have no jaccl.
  if [[ $name == mlx && $system == osx ]]; then sw_vers -productVersion | cut -d. -f1; fi
  if [[ -n $pip_file ]]; then grep -v '^#' "$pip_file"; fi
}

# Takes a Python, and then pip's arguments.
run_pip() {
  PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONNOUSERSITE=1 \
    "$1" -m pip "${@:2}"
}

# Waits for the lock on descriptor 9, which lasts until this script ends.
lock() {
  if command -v flock >/dev/null; then
    flock 9
  elif command -v perl >/dev/null; then
    perl -e 'open(my $lock, ">&=", 9) or die $!; flock($lock, 2) or die $!'
  fi
}

pip_install() {
  run_pip "$1" install --quiet --only-binary :all: --no-warn-script-location "${@:2}"
}

# Prints a Python that is new enough for py-rattler and has pip. One that has only ensurepip gets a virtual environment.
python_with_pip() {
  local python
  for python in python3 python python3.{15,14,13,12,11,10}; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null || continue
    if PYTHONNOUSERSITE=1 "$python" -m pip --version >/dev/null 2>&1; then
      echo "$python"
      return
    elif "$python" -m venv "$scratch/venv" >/dev/null 2>&1; then
      echo "$scratch/venv/bin/python"
      return
    fi
  done
  die "found neither micromamba, mamba nor conda, nor a Python 3.10 or later with pip or ensurepip. Install one of" \
    "them: micromamba is a single file that needs no root. 'sudo apt install python3-pip' or 'brew install" \
    "micromamba' also does."
}

conda_client() {
  local client
  for client in micromamba mamba conda; do
    if command -v "$client"; then return; fi
  done
  return 1
}

# Takes the folder, and then the packages.
create_environment() {
  local client python
  if client=$(conda_client); then
    env ${subdir:+CONDA_SUBDIR=$subdir} "$client" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"
    return
  fi
  python=$(python_with_pip)
  # With --target, pip also serves a Python that the system marks as externally managed.
  pip_install "$python" --target "$scratch/packages" "$rattler_requirement"
  PYTHONPATH="$scratch/packages" "$python" scripts/create_environment.py ${subdir:+--platform $subdir} "$@"
}

# Prints a Python with pip. If the system has none, it comes from conda-forge.
any_python_with_pip() {
  if (python_with_pip) 2>/dev/null; then return; fi
  create_environment "$scratch/python" python=3.13 pip >&2 || return
  echo "$scratch/python/bin/python"
}

# A package's licence stays in the conda client's cache. `make install` needs those of the libraries that it bundles.
keep_licences() {
  local record texts
  mkdir -p "$prefix/share/licences"
  for record in "$prefix"/conda-meta/*.json; do
    texts=$(sed -n 's/.*"extracted_package_dir": *"\([^"]*\)".*/\1/p' "$record")/info/licenses
    if [[ -d $texts ]]; then cp -R "$texts" "$prefix/share/licences/$(basename "${record%-*-*}")"; fi
  done
}

install_mlx() {
  local python
  python=$(any_python_with_pip) || return
  pip_install "$python" --no-deps --target "$prefix" "$mlx_requirement"
}

install_xgrammar() {
  local python tools=$PWD/.deps/build/bin
  [[ -x $tools/cmake ]] || die "found no CMake in .deps/build. Run 'scripts/setup.sh build' first."
  mkdir -p "$scratch/source"
  python=$(any_python_with_pip)
  echo "$xgrammar_requirement" >"$scratch/requirements.txt"
  run_pip "$python" download --quiet --no-deps --no-binary xgrammar --dest "$scratch" --requirement "$scratch/requirements.txt"
  tar -xzf "$scratch"/xgrammar-*.tar.gz --directory "$scratch/source" --strip-components 1
  "$tools/cmake" -S cmake/xgrammar -B "$scratch/build" -G Ninja -DSOURCE="$scratch/source" \
    ${toolchain:+"-DCMAKE_TOOLCHAIN_FILE=$PWD/$toolchain"} \
    -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_MAKE_PROGRAM="$tools/ninja" -DCMAKE_CXX_COMPILER_LAUNCHER="$tools/ccache" >/dev/null
  "$tools/cmake" --build "$scratch/build"
  "$tools/cmake" --install "$scratch/build" >/dev/null
  find "$prefix/include" -type f -exec touch {} +
}

install_peer() {
  [[ -x .deps/test/bin/python ]] || die "found no Python in .deps/test. Run 'scripts/setup.sh test' first."
  local blas= mkl=$PWD/.deps/test/lib/libmkl_rt.so
  # Without a BF16 dot product, its fastest prefill is through BLAS. PyTorch has brought MKL, but not its headers.
  if [[ -f $mkl ]]; then
    pip_install .deps/test/bin/python --no-deps --prefix "$scratch/mkl" "$mkl_headers_requirement"
    blas="-DGGML_BLAS=ON -DGGML_BLAS_VENDOR=Intel10_64_dyn -DCMAKE_LIBRARY_PATH=${mkl%/*} -DBLAS_INCLUDE_DIRS=$scratch/mkl/include"
  fi
  CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF $blas ${CMAKE_ARGS:-}" run_pip .deps/test/bin/python install --quiet \
    --no-cache-dir --no-binary llama-cpp-python --target "$prefix" --requirement "$pip_file"
}

conda_file= pip_file= subdir= toolchain=
case "$#:${1:-}" in
  1:build) conda_file=environment.yml ;;
  1:test) conda_file=environment-test.yml pip_file=tests/requirements.txt ;;
  1:lint | 1:portable | 1:fuzz) conda_file=environment-$1.yml ;;
  1:arm) conda_file=environment-arm.yml subdir=linux-aarch64 ;;
  1:peer) pip_file=bench/requirements.txt ;;
  1:mlx | 1:xgrammar) ;;
  1:xgrammar-libcxx)
    toolchain=cmake/toolchains/libcxx.cmake
    export CCC_OVERRIDE_OPTIONS="#O0" # Only tests use it, so clang need not spend minutes optimising.
    ;;
  *)
    echo "usage: scripts/setup.sh build|test|lint|mlx|xgrammar|portable|arm|fuzz|peer|xgrammar-libcxx" >&2
    exit 2
    ;;
esac
readonly name=$1
prefix=$(pwd -P)/.deps/$name
readonly prefix stamp=$prefix/.pins scratch=$prefix.scratch

if [[ $name == build ]]; then require_compiler; fi

mkdir -p .deps
exec 9>"$prefix.lock"
lock
if [[ -f $stamp && $(<"$stamp") == "$(pins)" ]]; then exit 0; fi

echo "Installing the $name environment into .deps/$name. This can take a few minutes." >&2
# The stamp goes first and comes back last, so the run after an interruption starts afresh.
rm -f "$stamp"
rm -rf "$prefix" "$scratch"
trap 'rm -rf "$scratch"' EXIT
if [[ $name == mlx ]]; then
  if ! install_mlx; then
    rm -rf "$prefix"
    mkdir "$prefix"
    echo "Going on without --device mlx: $mlx_requirement could not be installed (it needs $mlx_needs)." \
      "Remove .deps/mlx to try again." >&2
  fi
  pins >"$stamp"
  exit 0
fi
if [[ $name == xgrammar* || $name == peer ]]; then
  "install_${name%-*}"
  pins >"$stamp"
  exit 0
fi
specs=()
while read -r spec; do specs+=("$spec"); done < <(conda_specs)
create_environment "$prefix" "${specs[@]}"
if [[ -n $pip_file ]]; then pip_install "$prefix/bin/python" --requirement "$pip_file"; fi
# Headers carry the date of their package, so objects compiled against other versions would pass for up to date.
if [[ $name == build ]]; then find "$prefix/include" -type f -exec touch {} +; fi
if [[ $name == build ]]; then keep_licences; fi
pins >"$stamp"
