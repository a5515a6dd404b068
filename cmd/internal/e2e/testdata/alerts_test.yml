# Cases on both sides of each rule in docs/alerts.yml, for "promtool test rules".
# Each has a lockspace or an instance that must fire, and others that must not.
rule_files: [../../../../docs/alerts.yml]
evaluation_interval: 20s
tests:
  - name: LeasefsDown
    interval: 20s
    input_series:
      - {series: 'up{job="leasefs",instance="down"}', values: 1 0x5}
      - {series: 'up{job="leasefs",instance="restarted"}', values: 1 0 0 0 1x2}
      - {series: 'up{job="other",instance="other"}', values: 0x6}
    alert_rule_test:
      - {alertname: LeasefsDown, eval_time: 60s, exp_alerts: []}
      - alertname: LeasefsDown
        eval_time: 80s
        exp_alerts:
          - exp_labels: {severity: critical, job: leasefs, instance: down}
            exp_annotations: {summary: The daemon on down does not answer.}

  - name: LeasefsAboutToStopHolders
    interval: 20s
    input_series:
      - {series: 'leasefs_fencing_in_seconds{instance="a",lockspace="held"}', values: 60 40 39.512345 0}
      - {series: 'leasefs_io_timeout_seconds{instance="a",lockspace="held"}', values: 10x3}
      - {series: 'leasefs_holds{instance="a",lockspace="held"}', values: 1 1 1 0}
      - {series: 'leasefs_fencing_in_seconds{instance="a",lockspace="idle"}', values: 60 40 20 0}
      - {series: 'leasefs_io_timeout_seconds{instance="a",lockspace="idle"}', values: 10x3}
      - {series: 'leasefs_holds{instance="a",lockspace="idle"}', values: 0x3}
      - {series: 'leasefs_fencing_in_seconds{instance="a",lockspace="fast"}', values: 12x3}
      - {series: 'leasefs_io_timeout_seconds{instance="a",lockspace="fast"}', values: 2x3}
      - {series: 'leasefs_holds{instance="a",lockspace="fast"}', values: 1x3}
    alert_rule_test:
      - {alertname: LeasefsAboutToStopHolders, eval_time: 20s, exp_alerts: []}
      - alertname: LeasefsAboutToStopHolders
        eval_time: 40s
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, lockspace: held}
            exp_annotations: {summary: "a cannot renew in held, and stops its holders in 40 s."}
      - {alertname: LeasefsAboutToStopHolders, eval_time: 60s, exp_alerts: []}

  - name: LeasefsLostItsLeases
    interval: 1m
    input_series:
      - {series: 'leasefs_lockspace_state{instance="a",lockspace="stays",state="failed"}', values: 0 1x15}
      - {series: 'leasefs_lockspace_failures_total{instance="a",lockspace="stays"}', values: 0 1x15}
      - {series: 'leasefs_lockspace_state{instance="a",lockspace="rejoins",state="failed"}', values: 0x16}
      - {series: 'leasefs_lockspace_state{instance="a",lockspace="rejoins",state="joined"}', values: 1x16}
      - {series: 'leasefs_lockspace_failures_total{instance="a",lockspace="rejoins"}', values: 3 4x15}
    alert_rule_test:
      - {alertname: LeasefsLostItsLeases, eval_time: 0m, exp_alerts: []}
      - alertname: LeasefsLostItsLeases
        eval_time: 2m
        exp_alerts:
          - &stays
            exp_labels: {severity: critical, instance: a, lockspace: stays}
            exp_annotations: {summary: stays has failed on a.}
          - exp_labels: {severity: critical, instance: a, lockspace: rejoins}
            exp_annotations: {summary: rejoins has failed on a.}
      - {alertname: LeasefsLostItsLeases, eval_time: 15m, exp_alerts: [*stays]}

  - name: LeasefsRenewalsAreSlow
    interval: 1m
    input_series:
      - {series: 'leasefs_renewal_seconds_sum{instance="slow",lockspace="jobs"}', values: 0+7.8x10}
      - {series: 'leasefs_renewal_seconds_count{instance="slow",lockspace="jobs"}', values: 0+3x10}
      - {series: 'leasefs_io_timeout_seconds{instance="slow",lockspace="jobs"}', values: 10x10}
      - {series: 'leasefs_renewal_seconds_sum{instance="fair",lockspace="jobs"}', values: 0+7.2x10}
      - {series: 'leasefs_renewal_seconds_count{instance="fair",lockspace="jobs"}', values: 0+3x10}
      - {series: 'leasefs_io_timeout_seconds{instance="fair",lockspace="jobs"}', values: 10x10}
      - {series: 'leasefs_renewal_seconds_sum{instance="browsing",lockspace="jobs"}', values: 0x10}
      - {series: 'leasefs_renewal_seconds_count{instance="browsing",lockspace="jobs"}', values: 0x10}
      - {series: 'leasefs_io_timeout_seconds{instance="browsing",lockspace="jobs"}', values: 10x10}
    alert_rule_test:
      - {alertname: LeasefsRenewalsAreSlow, eval_time: 5m, exp_alerts: []}
      - alertname: LeasefsRenewalsAreSlow
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: slow, lockspace: jobs}
            exp_annotations: {summary: Renewals on slow take over a quarter of the I/O timeout.}

  - name: LeasefsRenewalsFail
    interval: 1m
    input_series:
      - {series: 'leasefs_renewal_failures_total{instance="a",lockspace="jobs"}', values: 2 2 3x13}
      - {series: 'leasefs_renewal_failures_total{instance="restarted",lockspace="jobs"}', values: 5 5 0x13}
    alert_rule_test:
      - {alertname: LeasefsRenewalsFail, eval_time: 1m, exp_alerts: []}
      - alertname: LeasefsRenewalsFail
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, lockspace: jobs}
            exp_annotations: {summary: The storage of jobs has given a errors.}
      - {alertname: LeasefsRenewalsFail, eval_time: 13m, exp_alerts: []}

  - name: LeasefsHostIsSilent
    interval: 1m
    input_series:
      - {series: 'leasefs_hosts{instance="a",lockspace="jobs",state="failing"}', values: 0 1 0 0}
      - {series: 'leasefs_hosts{instance="a",lockspace="jobs",state="dead"}', values: 0 0 1 0}
      - {series: 'leasefs_hosts{instance="b",lockspace="jobs",state="dead"}', values: 0 0 1 0}
      - {series: 'leasefs_hosts{instance="a",lockspace="jobs",state="unknown"}', values: 1x3}
      - {series: 'leasefs_hosts{instance="a",lockspace="jobs",state="free"}', values: 1x3}
    alert_rule_test:
      - {alertname: LeasefsHostIsSilent, eval_time: 0m, exp_alerts: []}
      - alertname: LeasefsHostIsSilent
        eval_time: 1m
        exp_alerts: &silent
          - exp_labels: {severity: warning, lockspace: jobs}
            exp_annotations: {summary: A host in jobs has stopped renewing without leaving; see leasefs status.}
      - {alertname: LeasefsHostIsSilent, eval_time: 2m, exp_alerts: *silent}
      - {alertname: LeasefsHostIsSilent, eval_time: 3m, exp_alerts: []}

  - name: LeasefsRefusesLeases
    interval: 1m
    input_series:
      - {series: 'leasefs_acquire_failures_total{instance="a",lockspace="jobs",cause="io"}', values: 0 0 1x13}
      - {series: 'leasefs_acquire_failures_total{instance="a",lockspace="jobs",cause="held"}', values: 0+9x15}
      - {series: 'leasefs_acquire_failures_total{instance="a",lockspace="jobs",cause="interrupted"}', values: 0+9x15}
    alert_rule_test:
      - {alertname: LeasefsRefusesLeases, eval_time: 1m, exp_alerts: []}
      - alertname: LeasefsRefusesLeases
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, lockspace: jobs, cause: io}
            exp_annotations: {summary: Calls on a get no lease (io); see the log.}
      - {alertname: LeasefsRefusesLeases, eval_time: 13m, exp_alerts: []}

  - name: LeasefsDiskHasFailed
    interval: 20s
    input_series:
      - {series: 'leasefs_disk_ok{instance="a",lockspace="jobs",disk="/dev/gone"}', values: 1 0x4 1}
      - {series: 'leasefs_disk_ok{instance="a",lockspace="jobs",disk="/dev/blip"}', values: 1 0 0 1x3}
      - {series: 'leasefs_disk_ok{instance="a",lockspace="jobs",disk="/dev/good"}', values: 1x6}
    alert_rule_test:
      - {alertname: LeasefsDiskHasFailed, eval_time: 60s, exp_alerts: []}
      - alertname: LeasefsDiskHasFailed
        eval_time: 80s
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, lockspace: jobs, disk: /dev/gone}
            exp_annotations: {summary: "a cannot use /dev/gone, a disk of jobs; see leasefs status."}
      - {alertname: LeasefsDiskHasFailed, eval_time: 120s, exp_alerts: []}
