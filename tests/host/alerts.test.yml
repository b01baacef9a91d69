# For `promtool test rules`. Each alert is quiet at first, or for a healthy twin, and then fires.
rule_files: [../../etc/alerts.yml]
tests:
  - name: states
    interval: 1m
    input_series:
      - { series: 'iser_attach_volume_state{volume="a",state="failed"}', values: 0 1+0x9 }
      - { series: 'iser_attach_volume_state{volume="b",state="waiting"}', values: 1 0 1+0x9 }
      - { series: 'iser_attach_volume_state{volume="c",state="up"}', values: 1+0x9 }
      - { series: 'iser_attach_volume_absent{volume="c"}', values: 0+0x9 }
      - { series: 'iser_attach_volume_absent{volume="d"}', values: 1+0x9 }
      - { series: 'iser_attach_volume_shrunk{volume="c"}', values: 0 1 }
    promql_expr_test:
      - expr: sum by (alertname, volume) (ALERTS{alertstate="firing"})
        eval_time: 0m
      - expr: sum by (alertname, volume) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - { labels: '{alertname="IserVolumeFailed",volume="a"}', value: 1 }
          - { labels: '{alertname="IserVolumeShrunk",volume="c"}', value: 1 }
      - expr: sum by (alertname, volume) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples:
          - { labels: '{alertname="IserVolumeFailed",volume="a"}', value: 1 }
          - { labels: '{alertname="IserVolumeWaiting",volume="b"}', value: 1 }
          - { labels: '{alertname="IserVolumeAbsent",volume="d"}', value: 1 }
  - name: counters, which start from 0 in each daemon
    interval: 1m
    input_series:
      - { series: 'iser_attach_errors_total{volume="a"}', values: 7 7 0 0 2 2 }
      - { series: 'iser_attach_protection_errors_total{volume="a"}', values: 0 0 0 0 1 1 }
      - { series: 'iser_attach_space_warnings_total{volume="a"}', values: 0 0 0 0 1 1 }
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="IserRequestErrors"}', value: 1 }
          - { labels: '{alertname="IserProtectionErrors"}', value: 1 }
          - { labels: '{alertname="IserThinPoolFilling"}', value: 1 }
  - name: maintenance is no fault, nor is a reported portal that never answered
    interval: 1m
    input_series:
      - { series: 'iser_attach_volume_state{volume="a",state="degraded"}', values: 1+0x250 }
      - { series: 'iser_attach_path_info{volume="a",portal="p",state="down"}', values: 1+0x250 }
      - { series: 'iser_attach_path_info{volume="a",portal="q",state="up"}', values: 1+0x250 }
      - { series: 'iser_attach_path_info{volume="a",portal="r",state="disabled"}', values: 1+0x250 }
      - { series: 'iser_attach_volume_state{volume="b",state="degraded"}', values: 0+0x250 }
      - { series: 'iser_attach_path_info{volume="b",portal="s",state="down"}', values: 1+0x250 }
    alert_rule_test:
      - { alertname: IserPathDown, eval_time: 4m }
      - alertname: IserPathDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, volume: a, portal: p, state: down }
            exp_annotations: { summary: The path of a to p is down. }
      - { alertname: IserPathLeftDisabled, eval_time: 3h }
      - alertname: IserPathLeftDisabled
        eval_time: 4h5m
        exp_alerts:
          - exp_labels: { severity: warning, volume: a, portal: r, state: disabled }
            exp_annotations: { summary: The path of a to r is still disabled. }
  - name: configuration
    interval: 1m
    input_series:
      - { series: 'iser_attach_volume_pending{volume="a"}', values: 1+0x70 }
      - { series: 'iser_attach_volume_pending{volume="b"}', values: 0+0x70 }
      - { series: iser_attach_configuration_valid, values: 1 0+0x70 }
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - { labels: '{alertname="IserChangePending"}', value: 1 }
          - { labels: '{alertname="IserConfigurationInvalid"}', value: 1 }
