# Example Prometheus rules for leasefs mount --metrics. Scrape at least every 2T.
groups:
  - name: leasefs
    rules:
      - alert: LeasefsDown
        expr: up{job="leasefs"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The daemon on {{ $labels.instance }} does not answer."
      - alert: LeasefsAboutToStopHolders
        expr: leasefs_fencing_in_seconds < 4 * leasefs_io_timeout_seconds and leasefs_holds > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot renew in {{ $labels.lockspace }}, and stops its holders in {{ printf "%.0f" $value }} s.'
      - alert: LeasefsLostItsLeases
        expr: max without (state) (leasefs_lockspace_state{state="failed"}) == 1 or increase(leasefs_lockspace_failures_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.lockspace }} has failed on {{ $labels.instance }}."
      - alert: LeasefsRenewalsAreSlow
        expr: rate(leasefs_renewal_seconds_sum[10m]) / rate(leasefs_renewal_seconds_count[10m]) > leasefs_io_timeout_seconds / 4
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Renewals on {{ $labels.instance }} take over a quarter of the I/O timeout."
      - alert: LeasefsRenewalsFail
        expr: increase(leasefs_renewal_failures_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The storage of {{ $labels.lockspace }} has given {{ $labels.instance }} errors."
      - alert: LeasefsHostIsSilent
        expr: max by (lockspace) (leasefs_hosts{state=~"failing|dead"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "A host in {{ $labels.lockspace }} has stopped renewing without leaving; see leasefs status."
      - alert: LeasefsRefusesLeases
        expr: increase(leasefs_acquire_failures_total{cause=~"damaged|unsupported|unprotected|limit|io|other"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Calls on {{ $labels.instance }} get no lease ({{ $labels.cause }}); see the log."
      - alert: LeasefsDiskHasFailed
        expr: leasefs_disk_ok == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $labels.disk }}, a disk of {{ $labels.lockspace }}; see leasefs status."
