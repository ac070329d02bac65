# For `promtool test rules`.
rule_files: [../../deploy/monitoring/alerts.yml]

tests:
  - name: one replica goes down, and later the other goes unready
    interval: 1m
    input_series:
      - {series: 'up{job="tensorslice", instance="a"}', values: 1x4 0x25}
      - {series: 'up{job="tensorslice", instance="b"}', values: 1x30}
      - {series: 'up{job="other", instance="c"}', values: 0x30}
      - {series: 'tensorslice_ready{job="tensorslice", instance="a"}', values: 1x4 stale}
      - {series: 'tensorslice_ready{job="tensorslice", instance="b"}', values: 1x19 0x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: TensorsliceReplicaDown}
      - eval_time: 10m
        alertname: TensorsliceReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: tensorslice, instance: a}
            exp_annotations: {summary: a does not answer.}
      - {eval_time: 20m, alertname: TensorsliceUnavailable}
      - eval_time: 21m
        alertname: TensorsliceUnavailable
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No replica is ready.}

  - name: callers' mistakes raise nothing, and damaged files do
    interval: 1m
    input_series:
      - {series: 'tensorslice_calls_total{job="tensorslice", code="OK"}', values: 0+50x40}
      - {series: 'tensorslice_calls_total{job="tensorslice", code="NOT_FOUND"}', values: 0+48x40}
      - {series: 'tensorslice_calls_total{job="tensorslice", code="DATA_LOSS"}', values: 0x19 0+2x20}
    alert_rule_test:
      - {eval_time: 19m, alertname: TensorsliceFailingCalls}
      - eval_time: 35m
        alertname: TensorsliceFailingCalls
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 2% of calls fail. Check the volume and its files.}

  - name: of two namespaces, only the overloaded one is named
    interval: 1m
    input_series:
      - {series: 'tensorslice_calls_total{job="tensorslice", namespace="a"}', values: 0+100x20}
      - {series: 'tensorslice_overloaded_total{job="tensorslice", namespace="a"}', values: 0+10x20}
      - {series: 'tensorslice_calls_total{job="tensorslice", namespace="b"}', values: 0+9000x20}
      - {series: 'tensorslice_overloaded_total{job="tensorslice", namespace="b"}', values: 0+90x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: TensorsliceOverloaded}
      - eval_time: 15m
        alertname: TensorsliceOverloaded
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations: {summary: 10% of calls are refused. Add replicas or memory.}

  - name: a certificate that is bad briefly and then for long, and descriptors that run low
    interval: 1m
    input_series:
      - series: 'tensorslice_reload_failures_total{job="tensorslice", instance="a", file="tls"}'
        values: 0 0 2x7 62+60x20 1262x70
      - {series: 'process_open_fds{job="tensorslice", instance="a"}', values: 600x9 750x90}
      - {series: 'process_max_fds{job="tensorslice", instance="a"}', values: 1000x100}
    alert_rule_test:
      - {eval_time: 7m, alertname: TensorsliceReloadFailing}
      - eval_time: 20m
        alertname: TensorsliceReloadFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: tensorslice, instance: a, file: tls}
            exp_annotations: {summary: "a cannot load its new tls file, and uses the old."}
      - {eval_time: 80m, alertname: TensorsliceReloadFailing}
      - {eval_time: 14m, alertname: TensorsliceDescriptorsLow}
      - eval_time: 15m
        alertname: TensorsliceDescriptorsLow
        exp_alerts:
          - exp_labels: {severity: warning, job: tensorslice, instance: a}
            exp_annotations: {summary: a uses 75% of its file descriptors.}
