# shellcheck shell=bash
# What the scripts share. Sourcing this moves to the top of the checkout.

set -euo pipefail
caller=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# A bundle from scripts/pack brings its own libraries, and the Python package.
if [[ -d lib ]]; then
  export LD_LIBRARY_PATH=$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export PYTHONPATH=$PWD/python${PYTHONPATH:+:$PYTHONPATH}
fi

say() { printf '\n== %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

# The absolute form of a path that the user gave.
from_caller() { (cd "$caller" && realpath --canonicalize-missing -- "$1"); }

rocm=${ROCM_PATH:-/opt/rocm}
has_rocm() { [[ -x $rocm/llvm/bin/clang++ ]]; }

# Prints the comment at the top of the calling script, and exits as a wrong call does.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "scripts/${0##*/}" >&2
  exit 2
}

# use_python_env NAME REQUIREMENTS... puts build/venv/NAME first on PATH, made or updated as needed.
use_python_env() {
  local env=$PWD/build/venv/$1 wanted
  shift
  wanted=$(cat "$@" | sha256sum)
  if [[ ! -x $env/bin/python || $(cat "$env/installed" 2>/dev/null) != "$wanted" ]]; then
    say "Installing Python packages into $env"
    python3 -m venv --clear "$env"
    "$env/bin/pip" install --quiet "${@/#/--requirement=}"
    echo "$wanted" >"$env/installed"
  fi
  PATH=$env/bin:$PATH
}

# Builds everything, the Python package's module too, which needs nanobind from the tests' environment.
build_with_python() {
  use_python_env test tests/requirements.txt
  scripts/build -DMXQ_TESTS=ON -DMXQ_PYTHON=ON -DPython_EXECUTABLE="$PWD/build/venv/test/bin/python"
}

# Puts the Python package in the environment that is in use, as links to its sources and to build/.
install_python_package() {
  CMAKE_INSTALL_MODE=ABS_SYMLINK cmake --install build --component python \
    --prefix "$PWD/client/python/src" >/dev/null
  python -m pip install --quiet --no-deps --no-build-isolation --editable . \
    --config-settings={wheel.cmake=false,wheel.py-api=py3,editable.mode=inplace}
}

# vLLM and SGLang in one environment. Without SGLang's own dependencies, its loader runs on vLLM's.
use_engines_env() {
  PIP_COMPILE=0 use_python_env engines tests/requirements-engines.txt
  python -m pip install --quiet --no-deps --no-compile sglang==1.0.1
}
