# Prometheus alert rules for retake. Each has an entry in docs/runbook.md.
# After a change: promtool test rules alerts.test.yml
groups:
  - name: retake
    rules:
      - alert: RetakeDown
        expr: |
          max by (consumer) (max_over_time(retake_ready[1d]))
            unless max by (consumer) (retake_ready) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No host of {{ $labels.consumer }} is ready"
          runbook: docs/runbook.md#retakedown

      - alert: RetakeSourceUnowned
        expr: |
          sum by (consumer, source) (retake_partitions)
            < clamp_min(max by (consumer, source) (retake_source_partitions), 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Some of {{ $labels.source }} is owned by no host of {{ $labels.consumer }}"
          runbook: docs/runbook.md#retakesourceunowned

      - alert: RetakePartitionBroken
        # A restore that never ends serves nothing either, and its host may well be ready.
        expr: |
          sum by (consumer, source) (
            retake_partitions{state="broken"}
              or (min_over_time(retake_partitions{state="restoring"}[15m])
                and retake_partitions{state="restoring"} offset 15m)
          ) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.consumer }} cannot serve part of {{ $labels.source }}"
          runbook: docs/runbook.md#retakepartitionbroken

      - alert: RetakePartitionHalted
        expr: sum by (consumer, source) (retake_partitions{state="halted"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A dead letter has halted part of {{ $labels.source }} for {{ $labels.consumer }}"
          runbook: docs/runbook.md#retakepartitionhalted

      - alert: RetakeLedgerFull
        expr: max by (consumer, source) (retake_ledger_fullness_ratio) >= 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A ledger of {{ $labels.consumer }} is full, and intake from {{ $labels.source }} has stopped"
          runbook: docs/runbook.md#retakeledgerfull

      - alert: RetakeLedgerFilling
        expr: max by (consumer, source) (retake_ledger_fullness_ratio) > 0.7
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A ledger of {{ $labels.consumer }} for {{ $labels.source }} is {{ $value | humanizePercentage }} full"
          runbook: docs/runbook.md#retakeledgerfilling

      - alert: RetakeHandlerDown
        expr: max by (consumer, source) (retake_pause_seconds) > 300
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.consumer }} has held off {{ $labels.source }} for over five minutes"
          runbook: docs/runbook.md#retakehandlerdown

      - alert: RetakeBudgetSpent
        expr: max by (consumer) (max_over_time(retake_throttled[2m])) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.consumer }} has spent its dead-letter budget, and intake has slowed"
          runbook: docs/runbook.md#retakebudgetspent

      - alert: RetakeDeadLetterSurge
        expr: sum by (consumer, source) (increase(retake_dead_letters_total[5m])) > 100
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.consumer }} is dead-lettering many messages of {{ $labels.source }}"
          runbook: docs/runbook.md#retakedeadlettersurge

      - alert: RetakeKeysParked
        expr: sum by (consumer, source) (retake_parked_keys) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer }} has parked keys of {{ $labels.source }}: {{ $value }}"
          runbook: docs/runbook.md#retakekeysparked

      - alert: RetakeDeadLettersOld
        expr: max by (consumer, source) (retake_oldest_dead_letter_age_seconds) > 4 * 3600
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer }} has had a dead letter of {{ $labels.source }} open for over four hours"
          runbook: docs/runbook.md#retakedeadlettersold

      - alert: RetakeMessagesStuck
        expr: |
          max by (consumer, source) (retake_oldest_entry_age_seconds) > 4 * 3600
            unless max by (consumer, source) (retake_oldest_dead_letter_age_seconds) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer }} is still retrying a message of {{ $labels.source }} that is over four hours old"
          runbook: docs/runbook.md#retakemessagesstuck

      - alert: RetakeLagGrowing
        expr: |
          sum by (consumer, source) (retake_lag_messages) > 1000
            and deriv(sum by (consumer, source) (retake_lag_messages)[10m:1m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer }} is falling behind on {{ $labels.source }}"
          runbook: docs/runbook.md#retakelaggrowing

      - alert: RetakeLeftPaused
        expr: sum by (consumer, source) (retake_partitions{state="paused"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "An operator paused {{ $labels.source }} for {{ $labels.consumer }} over an hour ago"
          runbook: docs/runbook.md#retakeleftpaused

      - alert: RetakeRouteFailing
        expr: |
          sum by (consumer, source) (retake_unconfirmed_copies) > 0
            and sum by (consumer, source) (increase(retake_copy_failures_total[5m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Dead letters of {{ $labels.consumer }} from {{ $labels.source }} do not reach their route"
          runbook: docs/runbook.md#retakeroutefailing

      - alert: RetakeDiscarding
        expr: sum by (consumer, source) (increase(retake_discards_total[15m])) > 100
        labels: { severity: warning }
        annotations:
          summary: "The policy of {{ $labels.consumer }} is dropping many messages of {{ $labels.source }}"
          runbook: docs/runbook.md#retakediscarding

      - alert: RetakePolicyTraps
        expr: sum by (consumer) (increase(retake_policy_traps_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The policy of {{ $labels.consumer }} gave no usable answer"
          runbook: docs/runbook.md#retakepolicytraps

      - alert: RetakePolicyRejected
        expr: |
          sum by (consumer) (increase(retake_policy_reloads_total{outcome!="applied"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A new policy of {{ $labels.consumer }} was refused or rolled back"
          runbook: docs/runbook.md#retakepolicyrejected

      - alert: RetakePoliciesDiffer
        expr: |
          count by (consumer) (count by (consumer, digest) (retake_policy_info{role="live"})) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The hosts of {{ $labels.consumer }} run different policies"
          runbook: docs/runbook.md#retakepoliciesdiffer
