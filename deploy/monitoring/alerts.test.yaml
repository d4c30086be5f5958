# For `promtool test rules`. Each alert is quiet until its time has come, and then fires once.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: nsq_awaiting_recovery{job="shop",instance="a"}
        values: 0x4 1x10
      - series: nsq_awaiting_recovery{job="shop",instance="b"}
        values: 0x15
    alert_rule_test:
      - { alertname: NsqMetadataLost, eval_time: 4m }
      - alertname: NsqMetadataLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: shop }
            exp_annotations:
              summary: "shop has stopped, because etcd has lost data"
              description: Nothing has been deleted. Run nsqctl recover --dry-run.

  - interval: 1m
    input_series:
      - series: nsq_cluster_partitions{job="shop",instance="a",state="unavailable"}
        values: 0x4 2x10
      - series: nsq_cluster_partitions{job="shop",instance="b",state="unavailable"}
        values: 0x4 2x10
    alert_rule_test:
      - { alertname: NsqPartitionsUnavailable, eval_time: 5m }
      - alertname: NsqPartitionsUnavailable
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, job: shop }
            exp_annotations:
              summary: "2 partitions of shop take no publishes"
              description: They have no leader, or too few replicas in sync. Bring back the brokers that are down.

  - interval: 1m
    input_series:
      - series: nsq_build_info{job="shop",instance="a"}
        values: 1x2 stale
      - series: nsq_build_info{job="shop",instance="b"}
        values: 1x9 stale
    alert_rule_test:
      - { alertname: NsqClusterSilent, eval_time: 9m }
      - alertname: NsqClusterSilent
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, job: shop }
            exp_annotations:
              summary: "No broker of shop answers Prometheus"
              description: All are down or out of reach. If the cluster was deleted, this ends within an hour.

  - interval: 1m
    input_series:
      - series: nsq_disk_refusing{job="shop",instance="a"}
        values: 0x4 1x10
    alert_rule_test:
      - { alertname: NsqDiskFull, eval_time: 5m }
      - alertname: NsqDiskFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, job: shop, instance: a }
            exp_annotations:
              summary: "The disk of a is full"
              description: The topics with the largest backlogs take no publishes. Consume or empty them, or add space.

  - interval: 1m
    input_series:
      - series: nsq_disk_size_bytes{job="shop",instance="a"}
        values: 100x30
      - series: nsq_disk_free_bytes{job="shop",instance="a"}
        values: 16x14 10x15
    alert_rule_test:
      - { alertname: NsqDiskFilling, eval_time: 24m }
      - alertname: NsqDiskFilling
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, instance: a }
            exp_annotations:
              summary: "The disk of a has 10% left"
              description: Consumed messages give way by themselves, so look for a backlog.

  - interval: 1m
    input_series:
      - series: nsq_cluster_brokers{job="shop",instance="a",state="down"}
        values: 1x2 0x2 1x10
    alert_rule_test:
      - { alertname: NsqBrokerDown, eval_time: 10m }
      - alertname: NsqBrokerDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop }
            exp_annotations:
              summary: "1 brokers of shop are down"
              description: The admin page and nsqctl status name them.

  - interval: 1m
    input_series:
      - series: nsq_cluster_partitions{job="shop",instance="a",state="under_replicated"}
        values: 7x30
      - series: nsq_cluster_partitions{job="shop",instance="a",state="ok"}
        values: 90x30
    alert_rule_test:
      - { alertname: NsqPartitionsUnderReplicated, eval_time: 14m }
      - alertname: NsqPartitionsUnderReplicated
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop }
            exp_annotations:
              summary: "7 partitions of shop are short of replicas"
              description: They still work, but the loss of one more broker may stop them.

  - interval: 1m
    input_series:
      - series: nsq_metadata_connected{job="shop",instance="a"}
        values: 1x4 0x10
    alert_rule_test:
      - { alertname: NsqMetadataUnreachable, eval_time: 6m }
      - alertname: NsqMetadataUnreachable
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, instance: a }
            exp_annotations:
              summary: "a cannot reach etcd"
              description: Messages still flow, but no leader can be replaced and no topic created.

  - interval: 1m
    input_series:
      - series: nsq_channel_oldest_message_age_seconds{job="shop",instance="a",topic="orders",channel="billing"}
        values: 0+60x30
      - series: nsq_channel_oldest_message_age_seconds{job="shop",instance="b",topic="orders",channel="billing"}
        values: 0x30
      - series: nsq_channel_paused{job="shop",instance="a",topic="orders",channel="billing"}
        values: 0x30
      - series: nsq_channel_oldest_message_age_seconds{job="shop",instance="a",topic="orders",channel="audit"}
        values: 9000x30
      - series: nsq_channel_paused{job="shop",instance="a",topic="orders",channel="audit"}
        values: 1x30
      - series: nsq_channel_oldest_message_age_seconds{job="shop",instance="a",topic="dead",channel="redrive"}
        values: 9000x30
    alert_rule_test:
      - { alertname: NsqChannelBehind, eval_time: 15m }
      - alertname: NsqChannelBehind
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, topic: orders, channel: billing }
            exp_annotations:
              summary: "orders/billing has a message that has waited 16m 0s"
              description: The channel's view on the admin page says why.

  - interval: 1m
    input_series:
      - series: nsq_publish_refusals_total{job="shop",instance="a",reason="backlog_full"}
        values: 0x5 10+10x10
      - series: nsq_publish_refusals_total{job="shop",instance="a",reason="disk_full"}
        values: 3x20
    alert_rule_test:
      - { alertname: NsqPublishesRefused, eval_time: 8m }
      - alertname: NsqPublishesRefused
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, reason: backlog_full }
            exp_annotations:
              summary: "shop refuses publishes: backlog_full"
              description: A disk is full, or a topic has reached its limit on backlog or on unique keys.

  - interval: 1m
    input_series:
      - series: nsq_channel_dead_letters_total{job="shop",instance="a",topic="orders",channel="billing"}
        values: 4x9 5x10
    alert_rule_test:
      - { alertname: NsqDeadLetters, eval_time: 9m }
      - alertname: NsqDeadLetters
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, topic: orders, channel: billing }
            exp_annotations:
              summary: "Messages of orders/billing have run out of attempts"
              description: They are in the channel's dead-letter topic. Mend the consumer, then redrive them.

  - interval: 1m
    input_series:
      - series: nsq_channel_dropped_total{job="shop",instance="a",topic="orders",channel="billing"}
        values: 0x9 5x10
    alert_rule_test:
      - { alertname: NsqMessagesDropped, eval_time: 9m }
      - alertname: NsqMessagesDropped
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, topic: orders, channel: billing }
            exp_annotations:
              summary: "orders/billing has lost messages to its backlog limit"
              description: The topic drops the oldest when full, and this channel does not keep up.

  - interval: 1m
    input_series:
      - series: nsq_commit_duration_seconds_bucket{job="shop",instance="a",le="0.5"}
        values: 0+100x15 1550+50x20
      - series: nsq_commit_duration_seconds_bucket{job="shop",instance="a",le="1"}
        values: 0+100x40
      - series: nsq_commit_duration_seconds_bucket{job="shop",instance="a",le="+Inf"}
        values: 0+100x40
    alert_rule_test:
      - { alertname: NsqCommitsSlow, eval_time: 25m }
      - alertname: NsqCommitsSlow
        eval_time: 26m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, instance: a }
            exp_annotations:
              summary: "Publishes led by a take over half a second"
              description: Each waits for the slowest replica in sync. Compare the brokers' fsync times.

  - interval: 1m
    input_series:
      - series: nsq_leader_changes_total{job="shop",instance="a",cause="election"}
        values: 0 900x29 901+1x40
      - series: nsq_leader_changes_total{job="shop",instance="a",cause="handover"}
        values: 0+1x70
    alert_rule_test:
      - { alertname: NsqElectionsRepeat, eval_time: 54m }
      - alertname: NsqElectionsRepeat
        eval_time: 56m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop }
            exp_annotations:
              summary: "shop keeps electing leaders"
              description: A broker crashes again and again, or its disk or network stalls.

  - interval: 1m
    input_series:
      - series: nsq_cluster_partitions{job="shop",instance="a",state="moving"}
        values: 1x130
    alert_rule_test:
      - { alertname: NsqMoveStuck, eval_time: 119m }
      - alertname: NsqMoveStuck
        eval_time: 120m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop }
            exp_annotations:
              summary: "Partitions of shop have been moving for two hours"
              description: If nsq_replica_lag_bytes does not fall, the new replica cannot keep up with publishes.

  - interval: 1m
    input_series:
      - series: nsq_operator_cluster_condition{job="shop",nsq_cluster="shop/demo",condition="Ready"}
        values: 0x40
      - series: nsq_operator_cluster_condition{job="shop",nsq_cluster="shop/other",condition="Balanced"}
        values: 0x40
    alert_rule_test:
      - { alertname: NsqClusterNotReady, eval_time: 29m }
      - alertname: NsqClusterNotReady
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, nsq_cluster: shop/demo, condition: Ready }
            exp_annotations:
              summary: "NsqCluster shop/demo is not Ready"
              description: kubectl describe gives the reason.

  - interval: 1m
    input_series:
      - series: nsq_operator_topics{job="shop",nsq_cluster="shop/demo",ready="false"}
        values: 3x20
      - series: nsq_operator_topics{job="shop",nsq_cluster="shop/demo",ready="true"}
        values: 9x20
    alert_rule_test:
      - { alertname: NsqTopicsNotReady, eval_time: 14m }
      - alertname: NsqTopicsNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, nsq_cluster: shop/demo, ready: "false" }
            exp_annotations:
              summary: "3 NsqTopics of shop/demo are not Ready"
              description: kubectl get nsqtopics gives the reasons.

  - interval: 1m
    input_series:
      - series: nsq_operator_reconcile_errors_total{job="shop",kind="NsqTopic"}
        values: 0+30x30
      - series: nsq_operator_reconcile_errors_total{job="shop",kind="NsqCluster"}
        values: 0 1x30
    alert_rule_test:
      - { alertname: NsqOperatorFailing, eval_time: 15m }
      - alertname: NsqOperatorFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: shop, kind: NsqTopic }
            exp_annotations:
              summary: "The operator keeps failing to reconcile an NsqTopic"
              description: Its log has the error. Brokers do not need it to serve or to fail over.
