# In each test `billing` has the problem. `healthy` comes close to it, and must stay quiet.
rule_files: [alerts.yml]
tests:
  - name: RetakeDown
    interval: 1m
    input_series:
      - series: 'retake_ready{consumer="billing",instance="a"}'
        values: 1x5 stale
      - series: 'retake_ready{consumer="billing",instance="b"}'
        values: 1x5 0x30
      - series: 'retake_ready{consumer="healthy",instance="a"}'
        values: 1x5 stale
      - series: 'retake_ready{consumer="healthy",instance="b"}'
        values: 1x35
    alert_rule_test:
      - { alertname: RetakeDown, eval_time: 9m }
      - alertname: RetakeDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: { consumer: billing, severity: critical }
            exp_annotations:
              summary: "No host of billing is ready"
              runbook: docs/runbook.md#retakedown

  - name: RetakeSourceUnowned
    interval: 1m
    input_series:
      - series: 'retake_partitions{consumer="billing",source="orders",state="active"}'
        values: 3x4 0x30
      - series: 'retake_source_partitions{consumer="billing",source="orders"}'
        values: 3x4 0x30
      - series: 'retake_partitions{consumer="billing",source="refunds",state="active"}'
        values: 3x4 2x30
      - series: 'retake_source_partitions{consumer="billing",source="refunds"}'
        values: 3x35
      - series: 'retake_source_partitions{consumer="healthy",source="orders"}'
        values: 3x35
      - series: 'retake_partitions{consumer="healthy",source="orders",state="active",instance="a"}'
        values: 0x30
      - series: 'retake_partitions{consumer="healthy",source="orders",state="active",instance="b"}'
        values: 3x30
    alert_rule_test:
      - { alertname: RetakeSourceUnowned, eval_time: 8m }
      - alertname: RetakeSourceUnowned
        eval_time: 11m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: critical }
            exp_annotations:
              summary: "Some of orders is owned by no host of billing"
              runbook: docs/runbook.md#retakesourceunowned
          - exp_labels: { consumer: billing, source: refunds, severity: critical }
            exp_annotations:
              summary: "Some of refunds is owned by no host of billing"
              runbook: docs/runbook.md#retakesourceunowned

  - name: RetakePartitionBroken
    interval: 1m
    input_series:
      - series: 'retake_partitions{consumer="billing",source="orders",state="broken"}'
        values: 0x4 1x30
      - series: 'retake_partitions{consumer="healthy",source="orders",state="broken"}'
        values: 0x30
      - series: 'retake_partitions{consumer="healthy",source="orders",state="active"}'
        values: 3x30
    alert_rule_test:
      - { alertname: RetakePartitionBroken, eval_time: 4m }
      - alertname: RetakePartitionBroken
        eval_time: 7m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: critical }
            exp_annotations:
              summary: "billing cannot serve part of orders"
              runbook: docs/runbook.md#retakepartitionbroken

  - name: RetakePartitionBroken, by a restore that never ends
    interval: 1m
    input_series:
      - series: 'retake_partitions{consumer="billing",source="orders",state="broken"}'
        values: 0x40
      - series: 'retake_partitions{consumer="billing",source="orders",state="restoring"}'
        values: 1x40
      - series: 'retake_partitions{consumer="healthy",source="orders",state="restoring"}'
        values: 1x12 0 1x12 0x15
    alert_rule_test:
      - { alertname: RetakePartitionBroken, eval_time: 12m }
      - alertname: RetakePartitionBroken
        eval_time: 20m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: critical }
            exp_annotations:
              summary: "billing cannot serve part of orders"
              runbook: docs/runbook.md#retakepartitionbroken

  - name: RetakePartitionHalted
    interval: 1m
    input_series:
      - series: 'retake_partitions{consumer="billing",source="orders",state="halted"}'
        values: 0x4 1x30
      - series: 'retake_partitions{consumer="healthy",source="orders",state="halted"}'
        values: 0x30
      - series: 'retake_partitions{consumer="healthy",source="orders",state="active"}'
        values: 3x30
    alert_rule_test:
      - { alertname: RetakePartitionHalted, eval_time: 4m }
      - alertname: RetakePartitionHalted
        eval_time: 7m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: critical }
            exp_annotations:
              summary: "A dead letter has halted part of orders for billing"
              runbook: docs/runbook.md#retakepartitionhalted

  - name: RetakeLedgerFull
    interval: 1m
    input_series:
      - series: 'retake_ledger_fullness_ratio{consumer="billing",source="orders"}'
        values: 0.9x4 1x30
      - series: 'retake_ledger_fullness_ratio{consumer="healthy",source="orders",instance="a"}'
        values: 0.9x30
      - series: 'retake_ledger_fullness_ratio{consumer="healthy",source="orders",instance="b"}'
        values: 0.9x30
    alert_rule_test:
      - { alertname: RetakeLedgerFull, eval_time: 4m }
      - alertname: RetakeLedgerFull
        eval_time: 7m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: critical }
            exp_annotations:
              summary: "A ledger of billing is full, and intake from orders has stopped"
              runbook: docs/runbook.md#retakeledgerfull

  - name: RetakeLedgerFilling
    interval: 1m
    input_series:
      - series: 'retake_ledger_fullness_ratio{consumer="billing",source="orders"}'
        values: 0.5x4 0.8x30
      - series: 'retake_ledger_fullness_ratio{consumer="healthy",source="orders",instance="a"}'
        values: 0.5x30
      - series: 'retake_ledger_fullness_ratio{consumer="healthy",source="orders",instance="b"}'
        values: 0.5x30
    alert_rule_test:
      - { alertname: RetakeLedgerFilling, eval_time: 8m }
      - alertname: RetakeLedgerFilling
        eval_time: 11m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: warning }
            exp_annotations:
              summary: "A ledger of billing for orders is 80% full"
              runbook: docs/runbook.md#retakeledgerfilling

  - name: RetakeHandlerDown
    interval: 1m
    input_series:
      - series: 'retake_pause_seconds{consumer="billing",source="orders"}'
        values: 0+60x30
      - series: 'retake_pause_seconds{consumer="healthy",source="orders"}'
        values: 0 60 120 0 60 120 0 60
    alert_rule_test:
      - { alertname: RetakeHandlerDown, eval_time: 4m }
      - alertname: RetakeHandlerDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: critical }
            exp_annotations:
              summary: "billing has held off orders for over five minutes"
              runbook: docs/runbook.md#retakehandlerdown

  - name: RetakeBudgetSpent
    interval: 1m
    input_series:
      - series: 'retake_throttled{consumer="billing"}'
        values: 0 1 0 1 0 1 0 1 0 1
      - series: 'retake_throttled{consumer="healthy"}'
        values: 0 1 0x30
    alert_rule_test:
      - { alertname: RetakeBudgetSpent, eval_time: 4m }
      - alertname: RetakeBudgetSpent
        eval_time: 8m
        exp_alerts:
          - exp_labels: { consumer: billing, severity: critical }
            exp_annotations:
              summary: "billing has spent its dead-letter budget, and intake has slowed"
              runbook: docs/runbook.md#retakebudgetspent

  - name: RetakeDeadLetterSurge
    interval: 1m
    input_series:
      - series: 'retake_dead_letters_total{consumer="billing",source="orders"}'
        values: 0x5 1000x10
      - series: 'retake_dead_letters_total{consumer="healthy",source="orders"}'
        values: 5000+2x30
    alert_rule_test:
      - { alertname: RetakeDeadLetterSurge, eval_time: 4m }
      - alertname: RetakeDeadLetterSurge
        eval_time: 7m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: critical }
            exp_annotations:
              summary: "billing is dead-lettering many messages of orders"
              runbook: docs/runbook.md#retakedeadlettersurge

  - name: RetakeKeysParked
    interval: 1m
    input_series:
      - series: 'retake_parked_keys{consumer="billing",source="orders",instance="a"}'
        values: 20x5 0x30
      - series: 'retake_parked_keys{consumer="billing",source="orders",instance="b"}'
        values: 30x5 50x30
      - series: 'retake_parked_keys{consumer="healthy",source="orders"}'
        values: 9x5 0x30
    alert_rule_test:
      - { alertname: RetakeKeysParked, eval_time: 9m }
      - alertname: RetakeKeysParked
        eval_time: 11m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: warning }
            exp_annotations:
              summary: "billing has parked keys of orders: 50"
              runbook: docs/runbook.md#retakekeysparked

  - name: RetakeDeadLettersOld
    interval: 1m
    input_series:
      - series: 'retake_oldest_dead_letter_age_seconds{consumer="billing",source="orders"}'
        values: 14100+60x30
      - series: 'retake_oldest_dead_letter_age_seconds{consumer="healthy",source="orders"}'
        values: 600+60x30
    alert_rule_test:
      - { alertname: RetakeDeadLettersOld, eval_time: 4m }
      - alertname: RetakeDeadLettersOld
        eval_time: 7m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: warning }
            exp_annotations:
              summary: "billing has had a dead letter of orders open for over four hours"
              runbook: docs/runbook.md#retakedeadlettersold

  - name: RetakeMessagesStuck
    interval: 1m
    input_series:
      - series: 'retake_oldest_entry_age_seconds{consumer="billing",source="orders"}'
        values: 15000+60x40
      - series: 'retake_oldest_dead_letter_age_seconds{consumer="billing",source="orders"}'
        values: 0x40
      - series: 'retake_oldest_entry_age_seconds{consumer="healthy",source="orders"}'
        values: 15000+60x40
      - series: 'retake_oldest_dead_letter_age_seconds{consumer="healthy",source="orders"}'
        values: 9000+60x40
    alert_rule_test:
      - { alertname: RetakeMessagesStuck, eval_time: 20m }
      - alertname: RetakeMessagesStuck
        eval_time: 31m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: warning }
            exp_annotations:
              summary: "billing is still retrying a message of orders that is over four hours old"
              runbook: docs/runbook.md#retakemessagesstuck

  - name: RetakeLagGrowing
    interval: 1m
    input_series:
      - series: 'retake_lag_messages{consumer="billing",source="orders"}'
        values: 2000+500x30
      - series: 'retake_lag_messages{consumer="healthy",source="orders"}'
        values: 90000-500x30
    alert_rule_test:
      - { alertname: RetakeLagGrowing, eval_time: 10m }
      - alertname: RetakeLagGrowing
        eval_time: 18m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: warning }
            exp_annotations:
              summary: "billing is falling behind on orders"
              runbook: docs/runbook.md#retakelaggrowing

  - name: RetakeLeftPaused
    interval: 1m
    input_series:
      - series: 'retake_partitions{consumer="billing",source="orders",state="paused"}'
        values: 3x70
      - series: 'retake_partitions{consumer="healthy",source="orders",state="paused"}'
        values: 3x30 0x40
    alert_rule_test:
      - { alertname: RetakeLeftPaused, eval_time: 50m }
      - alertname: RetakeLeftPaused
        eval_time: 61m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: warning }
            exp_annotations:
              summary: "An operator paused orders for billing over an hour ago"
              runbook: docs/runbook.md#retakeleftpaused

  - name: RetakeRouteFailing
    interval: 1m
    input_series:
      - series: 'retake_unconfirmed_copies{consumer="billing",source="orders"}'
        values: 3x30
      - series: 'retake_copy_failures_total{consumer="billing",source="orders"}'
        values: 0+12x30
      - series: 'retake_unconfirmed_copies{consumer="healthy",source="orders"}'
        values: 3x30
      - series: 'retake_copy_failures_total{consumer="healthy",source="orders"}'
        values: 7x30
    alert_rule_test:
      - { alertname: RetakeRouteFailing, eval_time: 4m }
      - alertname: RetakeRouteFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: warning }
            exp_annotations:
              summary: "Dead letters of billing from orders do not reach their route"
              runbook: docs/runbook.md#retakeroutefailing

  - name: RetakeDiscarding
    interval: 1m
    input_series:
      - series: 'retake_discards_total{consumer="billing",source="orders"}'
        values: 0x5 500x10
      - series: 'retake_discards_total{consumer="healthy",source="orders"}'
        values: 5000+1x30
    alert_rule_test:
      - { alertname: RetakeDiscarding, eval_time: 4m }
      - alertname: RetakeDiscarding
        eval_time: 7m
        exp_alerts:
          - exp_labels: { consumer: billing, source: orders, severity: warning }
            exp_annotations:
              summary: "The policy of billing is dropping many messages of orders"
              runbook: docs/runbook.md#retakediscarding

  - name: RetakePolicyTraps
    interval: 1m
    input_series:
      - series: 'retake_policy_traps_total{consumer="billing",cause="fuel"}'
        values: 0x5 1x10
      - series: 'retake_policy_traps_total{consumer="healthy",cause="fuel"}'
        values: 4x30
    alert_rule_test:
      - { alertname: RetakePolicyTraps, eval_time: 4m }
      - alertname: RetakePolicyTraps
        eval_time: 7m
        exp_alerts:
          - exp_labels: { consumer: billing, severity: warning }
            exp_annotations:
              summary: "The policy of billing gave no usable answer"
              runbook: docs/runbook.md#retakepolicytraps

  - name: RetakePolicyRejected
    interval: 1m
    input_series:
      - series: 'retake_policy_reloads_total{consumer="billing",outcome="refused"}'
        values: 0x5 1x10
      - series: 'retake_policy_reloads_total{consumer="healthy",outcome="applied"}'
        values: 0+1x30
    alert_rule_test:
      - { alertname: RetakePolicyRejected, eval_time: 4m }
      - alertname: RetakePolicyRejected
        eval_time: 7m
        exp_alerts:
          - exp_labels: { consumer: billing, severity: warning }
            exp_annotations:
              summary: "A new policy of billing was refused or rolled back"
              runbook: docs/runbook.md#retakepolicyrejected

  - name: RetakePoliciesDiffer
    interval: 1m
    input_series:
      - series: 'retake_policy_info{consumer="billing",role="live",digest="1",instance="a"}'
        values: 1x30
      - series: 'retake_policy_info{consumer="billing",role="live",digest="2",instance="b"}'
        values: 1x30
      - series: 'retake_policy_info{consumer="healthy",role="live",digest="1",instance="a"}'
        values: 1x30
      - series: 'retake_policy_info{consumer="healthy",role="live",digest="1",instance="b"}'
        values: 1x30
      - series: 'retake_policy_info{consumer="healthy",role="shadow",digest="2",instance="b"}'
        values: 1x30
    alert_rule_test:
      - { alertname: RetakePoliciesDiffer, eval_time: 10m }
      - alertname: RetakePoliciesDiffer
        eval_time: 16m
        exp_alerts:
          - exp_labels: { consumer: billing, severity: warning }
            exp_annotations:
              summary: "The hosts of billing run different policies"
              runbook: docs/runbook.md#retakepoliciesdiffer
