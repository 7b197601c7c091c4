# Installs and builds for `./dev`, which sets $root. All of it prints to standard error only, so
# that standard output is the command's own.

# The packages in the named sections of packages.txt.
packages_for() {
  awk -v wanted=" $* " '
    /^\[/ { on = index(wanted, " " substr($1, 2, length($1) - 2) " "); next }
    on && /^[a-z]/ { print $1 }' "$root/packages.txt"
}

is_debian_12() {
  [[ -r /etc/os-release ]] && (source /etc/os-release && [[ $ID/${VERSION_ID:-} == debian/12 ]])
}

# apt_install PACKAGE..., as root. Debian would start haproxy and prometheus on every interface, now
# and at each boot, where the tests only need the programs.
apt_install() (
  set -e
  policy=/usr/sbin/policy-rc.d
  if [[ ! -e $policy ]]; then
    trap 'rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod +x "$policy"
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=600 "$@"
  for package; do
    [[ ! -e /etc/init.d/$package ]] || update-rc.d "$package" disable
  done
)

install_packages() {
  local wanted missing as_root=()
  wanted=$(packages_for "$@")
  if ! is_debian_12; then
    if [[ ! -e $root/build/build.ninja || $* != build ]]; then
      echo "dev: this is not Debian 12, so install your system's equivalents of:" $wanted >&2
    fi
    return
  fi
  missing=$(comm -23 <(sort -u <<<"$wanted") \
    <(dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | sort))
  [[ -n $missing ]] || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "dev: as root, run: apt-get install" $missing >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "dev: installing" $missing >&2
  "${as_root[@]}" bash -c "$(declare -f apt_install)"'; apt_install "$@"' bash $missing >&2
}

install_python() {
  local venv=$root/.venv wanted
  wanted=$(cat "$root/requirements-dev.txt" "$root/clients/python/pyproject.toml" <(echo "$root") | cksum)
  [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]] || return 0
  install_packages python
  echo "dev: installing Python packages into .venv" >&2
  python3 -m venv --clear "$venv" >&2
  "$venv/bin/pip" install -q -r "$root/requirements-dev.txt" -e "$root/clients/python" >&2
  echo "$wanted" >"$venv/installed"
}

# build PRESET "TARGETS" [CMAKE_OPTION...]. A subshell, to leave the caller's folder alone.
build() (
  local preset=$1 targets=$2 folder=build
  shift 2
  [[ $preset == release ]] || folder=build/$preset
  cd "$root"
  mkdir -p "$folder"
  exec 9>build/lock
  flock 9 # Two builds in one folder would corrupt it.
  if [[ ! -e $folder/build.ninja || $# -gt 0 ]]; then
    cmake --preset "$preset" --log-level=WARNING "$@" >/dev/null
  fi
  if [[ $(ninja -C "$folder" -n $targets) != *"no work to do"* ]]; then
    ninja -C "$folder" -j "$(nproc)" $targets >&2
  fi
)

prepare_tests() {
  install_packages build test
  install_python
  build "$1" all -DOPKILN_TESTS=ON
  cd "$root"
}

cpp_files() {
  find bench cli clients examples kernels proto service tests transport \
    \( -name '*.cc' -o -name '*.cpp' -o -name '*.h' \) -print0
}
