# Alert rules for Prometheus. Name this file under rule_files in prometheus.yml.
groups:
  - name: iser-attach
    rules:
      - alert: IserVolumeFailed
        expr: iser_attach_volume_state{state="failed"} == 1
        labels: { severity: critical }
        annotations:
          summary: "I/O to {{ $labels.volume }} fails. Run iser-attach status to see why."
      - alert: IserVolumeWaiting
        expr: iser_attach_volume_state{state="waiting"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "I/O to {{ $labels.volume }} waits for a path or a fence."
      - alert: IserVolumeAbsent
        expr: iser_attach_volume_absent == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.volume }} should be attached at boot, and is not attached."
      - alert: IserVolumeShrunk
        expr: iser_attach_volume_shrunk == 1
        labels: { severity: critical }
        annotations:
          summary: "The LUN of {{ $labels.volume }} has shrunk. Grow it again on the target."
      - alert: IserProtectionErrors
        expr: increase(iser_attach_protection_errors_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "Data of {{ $labels.volume }} did not match its checksum."
      - alert: IserRequestErrors
        expr: increase(iser_attach_errors_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Requests to {{ $labels.volume }} have failed."
      - alert: IserPathDown
        # A path that is disabled for maintenance is left to the next rule.
        expr: >
          iser_attach_path_info{state!~"up|standby|draining|disabled"}
          and on (instance, volume) iser_attach_volume_state{state="degraded"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The path of {{ $labels.volume }} to {{ $labels.portal }} is {{ $labels.state }}."
      - alert: IserPathLeftDisabled
        expr: iser_attach_path_info{state="disabled"}
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: "The path of {{ $labels.volume }} to {{ $labels.portal }} is still disabled."
      - alert: IserThinPoolFilling
        expr: increase(iser_attach_space_warnings_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The thin pool under {{ $labels.volume }} has reached its threshold."
      - alert: IserChangePending
        expr: iser_attach_volume_pending == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.volume }} does not run with the options that were asked for."
      - alert: IserConfigurationInvalid
        expr: iser_attach_configuration_valid == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "No volume would be attached at boot. Run iser-attach config check."
