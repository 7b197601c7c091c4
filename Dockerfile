# The opkiln server and command line. BASE must be Debian 12.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
WORKDIR /src
# On their own, so that a change to the code does not install the toolchain again.
COPY packages.txt ./
COPY tools/setup.sh tools/
RUN bash -ec 'root=$PWD; source tools/setup.sh; install_packages build package python'
COPY tools/install_grpc.py tools/
RUN python3 -m venv /tmp/venv \
 && /tmp/venv/bin/pip install -q 'py-rattler~=0.30.0' \
 && /tmp/venv/bin/python tools/install_grpc.py /opt/grpc
COPY . .
# How many files compile at once. Each takes up to 1 GiB. The default is one for each CPU.
ARG JOBS
RUN --mount=type=cache,target=/root/.cache/ccache \
    cmake --preset release -DOPKILN_STATIC_LLVM=ON -DOPKILN_GRPC_PREFIX=/opt/grpc \
 && ninja -C build -j "${JOBS:-$(nproc)}" opkiln \
 && cpack --config build/CPackConfig.cmake -B build/packages

FROM ${BASE} AS server
# The package knows which libraries the binary needs. Its C++ client is of no use here.
RUN --mount=type=bind,from=build,source=/src/build/packages,target=/packages \
    apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      -o 'Dpkg::Options::=--path-exclude=/usr/lib/*libopkiln_*.a' /packages/opkiln_*.deb \
      ca-certificates \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --home-dir /var/cache/opkiln --shell /usr/sbin/nologin opkiln \
 && install -d -o opkiln -g opkiln /var/cache/opkiln /run/opkiln

ENV OPKILN_LISTEN=0.0.0.0:50051 \
    OPKILN_METRICS=0.0.0.0:9464 \
    OPKILN_CACHE_DIR=/var/cache/opkiln
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 50051 8000 9464
HEALTHCHECK --interval=5s --timeout=5s --start-period=5m \
  CMD ["opkiln", "health", "--target", "127.0.0.1:50051"]
ENTRYPOINT ["opkiln"]
CMD ["serve"]

# With a compiler, for CI that builds and checks Ascend C kernels: --target ascendc.
FROM server AS ascendc
USER root
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends g++ \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o opkiln -g opkiln /work
USER 10001:10001
WORKDIR /work

# The last stage is the default.
FROM server
