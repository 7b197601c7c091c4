# Tested by tests/deploy/alerts_test.yml.
groups:
  - name: opkiln
    rules:
      - alert: OpkilnNoReplica
        expr: absent(haproxy_backend_active_servers{proxy="by_route"} > 0)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The proxy is down, or has no healthy replica to send calls to.

      - alert: OpkilnReplicaDown
        expr: up{job="opkiln"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      # A container that dies leaves DNS, and with that Prometheus's targets.
      - alert: OpkilnLastReplica
        expr: max(haproxy_backend_active_servers{proxy="by_route"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Only one replica is healthy.

      - alert: OpkilnReplicaRestarts
        expr: changes(process_start_time_seconds{job="opkiln"}[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."

      # A wrong request is its client's fault, and a refusal has an alert of its own.
      - alert: OpkilnCallsFail
        expr: |
          sum by (instance) (rate(opkiln_requests_total{code=~"INTERNAL|UNKNOWN|DATA_LOSS|DEADLINE_EXCEEDED"}[5m]))
            / sum by (instance) (rate(opkiln_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls fail or time out on {{ $labels.instance }}."

      - alert: OpkilnModelFails
        expr: max by (model, version, reason) (opkiln_model_load_failure) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Version {{ $labels.version }} of {{ $labels.model }} cannot load: it is {{ $labels.reason }}."

      - alert: OpkilnOverloaded
        expr: |
          sum(rate(opkiln_rejections_total{reason=~"queue_full|too_many_calls"}[5m]))
            / sum(rate(opkiln_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls are refused for load. Add replicas."

      - alert: OpkilnLongWaits
        expr: |
          histogram_quantile(0.99,
            sum by (instance, le) (rate(opkiln_stage_seconds_bucket{stage="queue"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls wait over a second for a device on {{ $labels.instance }}."

      - alert: OpkilnDeviceFullOfHandles
        expr: |
          opkiln_device_memory_bytes{state="resident"}
            / ignoring (state) opkiln_device_memory_bytes{state="capacity"} > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Resident tensors leave calls little room on {{ $labels.device }} of {{ $labels.instance }}."

      # Devices may share their memory, and a graph holds room for weights that it has yet to pack.
      - alert: OpkilnMemoryCommitted
        expr: |
          opkiln_memory_bytes{state="committed"}
            / ignoring (state) opkiln_memory_bytes{state="capacity"} > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Resident tensors and graphs have {{ $value | humanizePercentage }} of the memory of {{ $labels.instance }}."

      # Plans are cheap to make again, so only evicted machine code counts.
      - alert: OpkilnCacheTooSmall
        expr: |
          rate(opkiln_cache_evictions_total{level="code"}[5m]) > 1
            and on (instance) rate(opkiln_compiles_total[5m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps evicting and compiling kernels. Raise --cache-size."
