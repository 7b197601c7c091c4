# Makes the packages and the image for `./dev`, which sets $root and has read setup.sh.

make_packages() (
  install_packages build package
  install_python
  build release opkiln
  cd "$root"
  # setuptools would put files into the wheel that an earlier build has left.
  rm -rf build/packages clients/python/build
  cpack --config build/CPackConfig.cmake -B build/packages >&2
  rm -r build/packages/_CPack_Packages
  .venv/bin/pip wheel -q --no-deps -w build/packages ./clients/python >&2
  make_server_wheel
  printf '%s\n' "$root"/build/packages/*
)

# Debian's security updates do not reach into a wheel, so it starts from a current gRPC.
make_server_wheel() {
  [[ -d build/wheel/grpc/share/licenses ]] ||
    .venv/bin/python tools/install_grpc.py "$root/build/wheel/grpc"
  build wheel opkiln
  rm -rf build/wheel/stage
  cmake --install build/wheel --component server --strip --prefix build/wheel/stage >/dev/null
  .venv/bin/python tools/server_wheel.py build/wheel/stage "$root/build/wheel/grpc" build/packages
}

# A stand-in for debian:bookworm-slim that needs no registry.
make_base_image() (
  local container files
  container=$(tools/buildah.sh from scratch)
  trap 'tools/buildah.sh rm "$container" >/dev/null' EXIT
  files=$(tools/buildah.sh mount "$container")
  debootstrap --variant=minbase bookworm "$files" >/dev/null
  # The build downloads over TLS, so it must trust what this host does.
  cp -r --parents /usr/local/share/ca-certificates "$files"
  printf 'path-exclude /usr/share/%s/*\n' doc info locale man >"$files/etc/dpkg/dpkg.cfg.d/slim"
  rm -rf "${files:?}"/usr/share/{doc,info,locale,man}/* "$files"/var/{cache/apt,lib/apt/lists}/*
  tools/buildah.sh commit -q "$container" opkiln-base >/dev/null
)

# make_image [BUILDAH_BUILD_FLAG...] builds `opkiln` and `opkiln-ascendc`, without a container engine.
make_image() (
  if ((EUID != 0)); then
    echo "dev: debootstrap and buildah's chroot need root" >&2
    exit 1
  fi
  install_packages image
  cd "$root"
  tools/buildah.sh images opkiln-base &>/dev/null || make_base_image
  # Only Docker's format keeps a HEALTHCHECK.
  local build=(tools/buildah.sh build --format docker --pull-never
    --build-arg BASE=opkiln-base "$@")
  "${build[@]}" -t opkiln . >&2
  "${build[@]}" --target ascendc -t opkiln-ascendc . >&2
  # Earlier runs leave working containers in build/image, and those keep their images in use.
  tools/buildah.sh rm --all >/dev/null
  tools/buildah.sh rmi --prune >/dev/null
)

# Gives compose.yaml each image that it would build or pull, apart from Grafana's, and Compose itself.
make_compose_images() (
  make_image "$@"
  install_packages compose
  cd "$root"
  tools/buildah.sh tag opkiln docker.io/library/opkiln-{opkiln,load}
  local image
  for image in library/haproxy prom/prometheus; do
    tools/buildah.sh build --format docker --pull-never --layers -f tests/deploy/stand_ins.Dockerfile \
      --target "${image#*/}" -t "docker.io/$image:$(grep -oP "image: .*${image#*/}:\K.*" deploy/compose.yaml)" \
      tests/deploy >&2
  done
  [[ -x build/compose/bin/docker-compose ]] ||
    micromamba create -qy -p build/compose -c conda-forge docker-compose=5.5 >&2
)

# with_image_binary COMMAND... runs it with the image's binary, and so its gRPC, as the one under test.
with_image_binary() (
  local container
  container=$(tools/buildah.sh from --pull-never opkiln)
  trap 'tools/buildah.sh rm "$container" >/dev/null' EXIT
  OPKILN_TEST_BINARY=$(tools/buildah.sh mount "$container")/usr/bin/opkiln "$@"
)
