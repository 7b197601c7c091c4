# For `promtool test rules`. Each alert has a series that must fire it and a near one that must not.
rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - name: no healthy replica, then no proxy
    interval: 1m
    input_series:
      - series: haproxy_backend_active_servers{job="haproxy", proxy="by_route"}
        values: 2 1 0 0 0 1 1 stale
    alert_rule_test:
      - {alertname: OpkilnNoReplica, eval_time: 2m}
      - alertname: OpkilnNoReplica
        eval_time: 4m
        exp_alerts: &no_replica
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The proxy is down, or has no healthy replica to send calls to.
      - {alertname: OpkilnNoReplica, eval_time: 6m}
      - {alertname: OpkilnNoReplica, eval_time: 9m, exp_alerts: *no_replica}

  - name: a replica that stays down, and one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="opkiln", instance="a"}', values: 1 0 0 0 0}
      - {series: 'up{job="opkiln", instance="b"}', values: 1 1 1 0 0}
    alert_rule_test:
      - alertname: OpkilnReplicaDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: opkiln, instance: a}
            exp_annotations: {summary: a does not answer.}

  - name: one of two replicas leaves, for a moment and then for good
    interval: 1m
    input_series:
      - {series: 'haproxy_backend_active_servers{proxy="by_route"}', values: 2 1 1 2 2 2 1x10}
    alert_rule_test:
      - {alertname: OpkilnLastReplica, eval_time: 7m}
      - alertname: OpkilnLastReplica
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Only one replica is healthy.}

  - name: a replica that keeps restarting, and one that restarted once
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="opkiln", instance="a"}', values: 0+60x5}
      - {series: 'process_start_time_seconds{job="opkiln", instance="b"}', values: 0 0 99 99 99 99}
    alert_rule_test:
      - alertname: OpkilnReplicaRestarts
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: opkiln, instance: a}
            exp_annotations: {summary: a keeps restarting.}

  - name: the server's faults count, and the clients' do not
    interval: 1m
    input_series:
      - {series: 'opkiln_requests_total{instance="a", code="OK"}', values: 0+980x15}
      - {series: 'opkiln_requests_total{instance="a", code="INTERNAL"}', values: 0+20x15}
      - {series: 'opkiln_requests_total{instance="b", code="INVALID_ARGUMENT"}', values: 0+995x15}
      - {series: 'opkiln_requests_total{instance="b", code="INTERNAL"}', values: 0+5x15}
    alert_rule_test:
      - {alertname: OpkilnCallsFail, eval_time: 4m}
      - alertname: OpkilnCallsFail
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: 2% of calls fail or time out on a.}

  - name: refusals for load count, and those for size do not
    interval: 1m
    input_series:
      - {series: 'opkiln_requests_total{code="RESOURCE_EXHAUSTED"}', values: 0+1000x30}
      - {series: 'opkiln_rejections_total{reason="too_large"}', values: 0+500x30}
      - {series: 'opkiln_rejections_total{reason="queue_full"}', values: 0+40x14 660+100x15}
    alert_rule_test:
      - {alertname: OpkilnOverloaded, eval_time: 14m}
      - alertname: OpkilnOverloaded
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: 10% of calls are refused for load. Add replicas.}

  - name: long waits count, and long kernels do not
    interval: 1m
    input_series:
      - {series: 'opkiln_stage_seconds_bucket{instance="a", stage="queue", le="1"}', values: 0+95x20}
      - {series: 'opkiln_stage_seconds_bucket{instance="a", stage="queue", le="5"}', values: 0+100x20}
      - {series: 'opkiln_stage_seconds_bucket{instance="a", stage="queue", le="+Inf"}', values: 0+100x20}
      - {series: 'opkiln_stage_seconds_bucket{instance="b", stage="execute", le="1"}', values: 0+0x20}
      - {series: 'opkiln_stage_seconds_bucket{instance="b", stage="execute", le="5"}', values: 0+100x20}
      - {series: 'opkiln_stage_seconds_bucket{instance="b", stage="execute", le="+Inf"}', values: 0+100x20}
      - {series: 'opkiln_stage_seconds_bucket{instance="b", stage="queue", le="1"}', values: 0+100x20}
      - {series: 'opkiln_stage_seconds_bucket{instance="b", stage="queue", le="5"}', values: 0+100x20}
      - {series: 'opkiln_stage_seconds_bucket{instance="b", stage="queue", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: OpkilnLongWaits
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: Calls wait over a second for a device on a.}

  - name: a device full of handles, and one full of running calls
    interval: 1m
    input_series:
      - {series: 'opkiln_device_memory_bytes{instance="a", device="d0", state="capacity"}', values: 100x15}
      - {series: 'opkiln_device_memory_bytes{instance="a", device="d0", state="resident"}', values: 95x15}
      - {series: 'opkiln_device_memory_bytes{instance="a", device="d1", state="capacity"}', values: 100x15}
      - {series: 'opkiln_device_memory_bytes{instance="a", device="d1", state="resident"}', values: 85x15}
      - {series: 'opkiln_device_memory_bytes{instance="a", device="d1", state="used"}', values: 100x15}
    alert_rule_test:
      - alertname: OpkilnDeviceFullOfHandles
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: d0}
            exp_annotations: {summary: Resident tensors leave calls little room on d0 of a.}

  - name: a replica whose devices together are full, and one full of running calls
    interval: 1m
    input_series:
      - {series: 'opkiln_memory_bytes{instance="a", state="capacity"}', values: 100x15}
      - {series: 'opkiln_memory_bytes{instance="a", state="committed"}', values: 95x15}
      - {series: 'opkiln_memory_bytes{instance="b", state="capacity"}', values: 100x15}
      - {series: 'opkiln_memory_bytes{instance="b", state="committed"}', values: 85x15}
      - {series: 'opkiln_memory_bytes{instance="b", state="used"}', values: 100x15}
    alert_rule_test:
      - alertname: OpkilnMemoryCommitted
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: Resident tensors and graphs have 95% of the memory of a.}

  - name: code that is evicted and compiled again, and plans that churn
    interval: 1m
    input_series:
      - {series: 'opkiln_cache_evictions_total{instance="a", level="code"}', values: 0+120x25}
      - {series: 'opkiln_compiles_total{instance="a"}', values: 0+120x25}
      - {series: 'opkiln_cache_evictions_total{instance="b", level="plan"}', values: 0+9000x25}
      - {series: 'opkiln_compiles_total{instance="b"}', values: 0+120x25}
      - {series: 'opkiln_cache_evictions_total{instance="c", level="code"}', values: 0+120x25}
      - {series: 'opkiln_compiles_total{instance="c"}', values: 50x25}
    alert_rule_test:
      - alertname: OpkilnCacheTooSmall
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, level: code}
            exp_annotations: {summary: a keeps evicting and compiling kernels. Raise --cache-size.}

  - name: a version that stays damaged, and one that was only being copied
    interval: 1m
    input_series:
      - {series: 'opkiln_model_load_failure{instance="a", model="m", version="2", reason="invalid"}', values: 1x10}
      - {series: 'opkiln_model_load_failure{instance="b", model="m", version="2", reason="invalid"}', values: 1x10}
      - {series: 'opkiln_model_load_failure{instance="a", model="n", version="1", reason="incomplete"}', values: _x7 1x2}
    alert_rule_test:
      - alertname: OpkilnModelFails
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, model: m, version: "2", reason: invalid}
            exp_annotations: {summary: "Version 2 of m cannot load: it is invalid."}
