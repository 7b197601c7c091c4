# Runs the kernel tests on an emulated Arm CPU for `./dev`, which sets $root and has read setup.sh.

# Unpacks Arm's builds of the libraries into a folder, which leaves the host's packages alone.
make_arm_sysroot() (
  local sysroot=$1 libraries link
  libraries=$(packages_for build test | grep -e '-dev$' | paste -sd,)
  [[ $(cat "$sysroot/installed" 2>/dev/null) != "$libraries" ]] || return 0
  rm -rf "$sysroot"
  mkdir -p "$sysroot"
  mmdebstrap --quiet --variant=extract --architectures=arm64 --skip=check/qemu \
    --include="$libraries,libstdc++-12-dev" bookworm "$sysroot" >&2
  # An absolute link would lead out of the folder.
  find "$sysroot/usr/lib" -lname '/*' | while read -r link; do
    ln -sfnr "$sysroot$(readlink "$link")" "$link"
  done
  echo "$libraries" >"$sysroot/installed"
)

# test_on_arm [GTEST_FLAG...]
test_on_arm() (
  local sysroot=$root/build/arm/sysroot cpus
  install_packages build arm
  make_arm_sysroot "$sysroot"
  build arm "kernels_test huge_calls_test"
  cd "$root"
  cpus=$(nproc)
  # The Cortex-A72 has only Armv8.0, so code that needs more fails here.
  local emulator=(qemu-aarch64 -cpu cortex-a72 -L "$sysroot")
  # The tests that only inspect x86's assembly run natively, in `./dev test`.
  export GTEST_FILTER='-*EachIsa*/avx*'
  "${emulator[@]}" build/arm/tests/kernels/huge_calls_test --gtest_brief=1 "$@"
  seq 0 $((cpus - 1)) | xargs -P "$cpus" -I{} env GTEST_TOTAL_SHARDS="$cpus" GTEST_SHARD_INDEX={} \
    "${emulator[@]}" build/arm/tests/kernels/kernels_test --gtest_brief=1 "$@"
)
