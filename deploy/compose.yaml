# docker compose -f deploy/compose.yaml up [--scale opkiln=N] - see docs/deployment.md.
#
# The first run compiles opkiln. This file reads these variables, and gives their defaults below:
#
#   GRPC_PORT        the port for gRPC clients
#   HTTP_PORT        the port for the inference protocol over HTTP
#   GRAFANA_PORT     the dashboard, which needs no login
#   PROMETHEUS_PORT  Prometheus and its alerts
#   HAPROXY_PORT     the proxy's status page, /metrics and /ready
#   MODELS           the folder of models, which user 10001 must be able to read
#   REPLICA_MEMORY   each replica's limit, from which it sizes its devices
#   LOAD_DURATION    how long the `load` profile sends scenarios/mixed.json
#   JOBS             the build's compilers, which take up to 1 GiB each; one for each CPU by default
#
# No other variable of your shell reaches a container. Put the server's settings in a second file,
# and name it with another -f. This one demands tokens:
#
#   services:
#     opkiln: &with-tokens
#       environment: {OPKILN_TOKEN_FILE: /run/tokens}
#       volumes: ["/etc/opkiln/tokens:/run/tokens:ro"]
#     load: *with-tokens
name: opkiln

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Docker's default keeps every line, and an overloaded replica writes thousands a second.
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

services:
  opkiln:
    <<: *confined
    build: &image {context: .., args: {JOBS: "${JOBS:-}"}}
    read_only: true
    environment:
      # Only this host reaches the ports below. Set OPKILN_TOKEN_FILE before you publish one further.
      OPKILN_ALLOW_ANONYMOUS: "true"
      OPKILN_HTTP: 0.0.0.0:8000
      OPKILN_GRAPH_DIR: /models
    volumes:
      - ${MODELS:-./models}:/models:ro
      # Shared, so that a new replica finds the kernels that the others have compiled.
      - kernels:/var/cache/opkiln
    deploy:
      replicas: 2
      resources:
        # A replica sizes its devices from this.
        limits: {memory: "${REPLICA_MEMORY:-4g}"}
    # Longer than --drain-timeout.
    stop_grace_period: 40s
    restart: unless-stopped

  haproxy:
    <<: *confined
    image: haproxy:3.2
    read_only: true
    environment:
      # A web page whose name leads to this host would send that name.
      PROXY_HTTP_HOSTS: localhost|127.0.0.1|haproxy
    volumes:
      - ./haproxy:/usr/local/etc/haproxy:ro
    ports:
      - 127.0.0.1:${GRPC_PORT:-50051}:50051
      - 127.0.0.1:${HTTP_PORT:-8000}:8000
      - 127.0.0.1:${HAPROXY_PORT:-8404}:8404
    # Ready once it has a replica. The image has no HTTP client.
    healthcheck:
      test:
        - CMD
        - bash
        - -c
        - >-
          exec 3<>/dev/tcp/$${PROXY_ADDRESS:-127.0.0.1}/8404 &&
          printf 'GET /ready HTTP/1.0\r\n\r\n' >&3 && read -r _ status _ <&3 && [ "$$status" = 200 ]
      interval: 5s
      timeout: 5s
    depends_on:
      opkiln: {condition: service_healthy}
    # Longer than haproxy.cfg's hard-stop-after.
    stop_grace_period: 45s
    restart: unless-stopped

  prometheus:
    <<: *confined
    image: prom/prometheus:v2.42.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - metrics:/prometheus
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090
    restart: unless-stopped

  grafana:
    <<: *confined
    image: grafana/grafana:11.6.0
    environment:
      # Anyone who reaches the port may look, and nobody may log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/opkiln.json
    volumes:
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    depends_on: [prometheus]
    restart: unless-stopped

  load:
    <<: *confined
    profiles: [load]
    build: *image
    command:
      - load
      - --scenario=/usr/share/opkiln/scenarios/mixed.json
      - --target=haproxy:50051
      - --duration=${LOAD_DURATION:-5m}
    healthcheck: {disable: true}
    depends_on:
      haproxy: {condition: service_healthy}

volumes:
  kernels:
  metrics:
