# For replicas that are scraped as job="tensorslice". Shares are taken for each namespace, where
# there is that label.
groups:
  - name: tensorslice
    rules:
      - alert: TensorsliceUnavailable
        expr: absent(tensorslice_ready{job="tensorslice"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica is ready.

      - alert: TensorsliceReplicaDown
        expr: up{job="tensorslice"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      # Other codes are the caller's doing.
      - alert: TensorsliceFailingCalls
        expr: |
          sum by (namespace) (rate(tensorslice_calls_total{job="tensorslice", code=~"INTERNAL|DATA_LOSS|UNKNOWN"}[5m]))
            / sum by (namespace) (rate(tensorslice_calls_total{job="tensorslice"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls fail. Check the volume and its files."

      - alert: TensorsliceOverloaded
        expr: |
          sum by (namespace) (rate(tensorslice_overloaded_total{job="tensorslice"}[5m]))
            / sum by (namespace) (rate(tensorslice_calls_total{job="tensorslice"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls are refused. Add replicas or memory."

      # The count rises for as long as the file is unusable.
      - alert: TensorsliceReloadFailing
        expr: rate(tensorslice_reload_failures_total{job="tensorslice"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load its new {{ $labels.file }} file, and uses the old."

      # At three quarters, it turns connections away.
      - alert: TensorsliceDescriptorsLow
        expr: process_open_fds{job="tensorslice"} / process_max_fds{job="tensorslice"} > 0.7
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors."
