# For deploy/compose, where the name `tensorslice` has the address of every replica.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: tensorslice
    dns_sd_configs:
      - {names: [tensorslice], type: A, port: 9090, refresh_interval: 5s}
