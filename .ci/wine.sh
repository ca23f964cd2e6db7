# Sourced by long: Windows' Python under Wine, in $scratch. Needs Debian 12 on x86_64, and root to install Wine.
export WINEPREFIX=$scratch/wine WINEARCH=win64 WINEDEBUG=-all WINEPATH='C:\venv\Scripts;C:\python;C:\python\Library\bin'
# Wine 8 lacks a call of torch's OpenMP, and one of NumPy's in its C runtime. So Microsoft's own runtime is used.
export KMP_AFFINITY=disabled OMP_NUM_THREADS=1
export WINEDLLOVERRIDES="ucrtbase,msvcp140,vcruntime140,vcruntime140_1,vcomp140=n,b;mscoree,mshtml=;winedbg.exe=d"

# on_windows PROGRAM ARGUMENTS...: through pipes, since Python under Wine cannot use a terminal or a file of Linux.
on_windows() {
  /usr/lib/wine/wine64 "$@" </dev/null 2>&1 | cat
}

# new_windows: a virtual environment with all that the package and its tests depend on, but not the package.
new_windows() {
  local drive=$WINEPREFIX/drive_c
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends wine wine64 binutils-mingw-w64-x86-64 >/dev/null
  on_windows wineboot --init
  on_windows winecfg -v win10

  # pydantic takes its random bytes from a library that Wine 8 lacks. This one hands the call to an older function.
  printf '%s\n' 'LIBRARY bcryptprimitives.dll' EXPORTS 'ProcessPrng = advapi32.SystemFunction036' >"$scratch/random.def"
  x86_64-w64-mingw32-ld --shared --entry 0 --output "$drive/windows/system32/bcryptprimitives.dll" "$scratch/random.def"

  micromamba create --yes --quiet --prefix "$drive/python" --platform win-64 --channel conda-forge python=3.11 pip vc14_runtime ucrt
  on_windows 'C:\python\python.exe' -m venv 'C:\venv'
  # Under Wine, pip takes minutes to unpack them, so the pip of Linux does that.
  python3 .ci/resolve_for.py windows 3.11.9 download --quiet --dest "$scratch/wheels" ".[test]" setuptools wheel 2>/dev/null
  rm -r "$drive"/venv/Lib/site-packages/setuptools*
  python3 .ci/resolve_for.py windows 3.11.9 install --quiet --no-deps --no-compile --upgrade \
    --target "$drive/venv/Lib/site-packages" "$scratch"/wheels/*.whl 2>/dev/null
}
