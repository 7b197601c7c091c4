global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# A compose service's name resolves to the address of each of its containers.
# The alerts and the dashboard expect these two job names, on Kubernetes too. There the first job
# works as it is, given the name that REPLICAS_NAME has in proxy.yaml.
scrape_configs:
  - job_name: opkiln
    dns_sd_configs:
      - {names: [opkiln], type: A, port: 9464, refresh_interval: 5s}

  - job_name: haproxy
    dns_sd_configs:
      - {names: [haproxy], type: A, port: 8404, refresh_interval: 5s}
    # Leaves out the slots that no replica fills.
    params: {no-maint: [""]}
