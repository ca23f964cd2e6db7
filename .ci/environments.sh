# Shared by run and long: throwaway environments under $scratch. Needs python3 and micromamba.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
scratch=$(mktemp -d)
# The tests start Python many times, and each start would compile the package again.
unset PYTHONDONTWRITEBYTECODE
trap 'rm -rf "$scratch"' EXIT

# Files that real Unity wrote are not part of the repository. Without them, the tests that read them skip.
if [ -z "${UNITY_SAMPLES:-}" ] && [ -d ../shared/samples ]; then
  UNITY_SAMPLES=$(cd ../shared/samples && pwd)
  export UNITY_SAMPLES
fi

# install_into NAME PIP-ARGUMENTS...: quiet unless it fails.
install_into() {
  "$scratch/$1/bin/python" -m pip install "${@:2}" >"$scratch/$1.log" 2>&1 || { tail -n 40 "$scratch/$1.log"; return 1; }
}

# new_venv NAME: this torch release has a small CPU build.
new_venv() {
  python3 -m venv "$scratch/$1"
  install_into "$1" torch==2.13.0
}

# new_conda NAME PACKAGES...
new_conda() {
  micromamba create --yes --quiet --prefix "$scratch/$1" --channel conda-forge pip "${@:2}"
}

# mlagents 1.1.0 and its pins, which are also the oldest versions that this package supports.
new_reference() {
  new_conda reference python=3.10.12 pytorch-cpu=2.8 numpy=1.23
  install_into reference mlagents==1.1.0 "setuptools<81" --editable ".[test]"
}

# inside NAME COMMAND...
inside() {
  PATH="$scratch/$1/bin:$PATH" "${@:2}"
}
