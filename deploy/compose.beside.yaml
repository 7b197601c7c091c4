# docker compose -f deploy/compose.beside.yaml up - see docs/deployment.md.
name: opkiln-beside

# The socket's volume is all that the two share. Tensors go in memory files, which pass through it.
x-beside: &beside
  build: {context: .., args: {JOBS: "${JOBS:-}"}}
  network_mode: none
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  opkiln:
    <<: *beside
    command: [serve, --listen=unix:/run/opkiln/socket]
    volumes:
      - socket:/run/opkiln
      - kernels:/var/cache/opkiln
    healthcheck:
      test: [CMD, opkiln, health, --target=unix:/run/opkiln/socket]
    # Longer than --drain-timeout.
    stop_grace_period: 40s

  # Put your application here. It must run as the server's user, 10001, to open the socket. It needs
  # no `ipc` or `shm_size` setting, and its tensors count against its own memory limit.
  client:
    <<: *beside
    command:
      - load
      - Add
      - float32[4194304]
      - float32[4194304]
      - --target=unix:/run/opkiln/socket
      - --shared-memory
    volumes:
      - socket:/run/opkiln
    healthcheck: {disable: true}
    depends_on:
      opkiln: {condition: service_healthy}

volumes:
  kernels:
  socket:
