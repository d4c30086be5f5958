# Each job is taken to be one cluster.
groups:
  - name: nsq
    rules:
      - alert: NsqPartitionsUnavailable
        expr: max by (job) (nsq_cluster_partitions{state="unavailable"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} take no publishes"
          description: They have no leader, or too few replicas in sync. Bring back the brokers that are down.

      - alert: NsqClusterSilent
        expr: count by (job) (present_over_time(nsq_build_info[1h])) unless count by (job) (nsq_build_info)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No broker of {{ $labels.job }} answers Prometheus"
          description: All are down or out of reach. If the cluster was deleted, this ends within an hour.

      - alert: NsqMetadataLost
        expr: max by (job) (nsq_awaiting_recovery) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} has stopped, because etcd has lost data"
          description: Nothing has been deleted. Run nsqctl recover --dry-run.

      - alert: NsqDiskFull
        expr: nsq_disk_refusing == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The disk of {{ $labels.instance }} is full"
          description: The topics with the largest backlogs take no publishes. Consume or empty them, or add space.

      - alert: NsqDiskFilling
        expr: nsq_disk_free_bytes / nsq_disk_size_bytes < 0.15
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The disk of {{ $labels.instance }} has {{ $value | humanizePercentage }} left"
          description: Consumed messages give way by themselves, so look for a backlog.

      - alert: NsqBrokerDown
        expr: max by (job) (nsq_cluster_brokers{state="down"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} brokers of {{ $labels.job }} are down"
          description: The admin page and nsqctl status name them.

      - alert: NsqPartitionsUnderReplicated
        expr: max by (job) (nsq_cluster_partitions{state="under_replicated"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} are short of replicas"
          description: They still work, but the loss of one more broker may stop them.

      - alert: NsqMetadataUnreachable
        expr: nsq_metadata_connected == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach etcd"
          description: Messages still flow, but no leader can be replaced and no topic created.

      - alert: NsqChannelBehind
        expr: |
          max by (job, topic, channel) (nsq_channel_oldest_message_age_seconds{channel!~"redrive|#ephemeral"}) > 600
          unless max by (job, topic, channel) (nsq_channel_paused) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topic }}/{{ $labels.channel }} has a message that has waited {{ $value | humanizeDuration }}"
          description: The channel's view on the admin page says why.

      - alert: NsqPublishesRefused
        expr: sum by (job, reason) (rate(nsq_publish_refusals_total[2m])) > 0
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} refuses publishes: {{ $labels.reason }}"
          description: A disk is full, or a topic has reached its limit on backlog or on unique keys.

      - alert: NsqDeadLetters
        expr: sum by (job, topic, channel) (increase(nsq_channel_dead_letters_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Messages of {{ $labels.topic }}/{{ $labels.channel }} have run out of attempts"
          description: They are in the channel's dead-letter topic. Mend the consumer, then redrive them.

      - alert: NsqMessagesDropped
        expr: sum by (job, topic, channel) (increase(nsq_channel_dropped_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.topic }}/{{ $labels.channel }} has lost messages to its backlog limit"
          description: The topic drops the oldest when full, and this channel does not keep up.

      - alert: NsqCommitsSlow
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(nsq_commit_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Publishes led by {{ $labels.instance }} take over half a second"
          description: Each waits for the slowest replica in sync. Compare the brokers' fsync times.

      - alert: NsqElectionsRepeat
        expr: sum by (job) (increase(nsq_leader_changes_total{cause="election"}[10m])) > 0
        for: 25m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} keeps electing leaders"
          description: A broker crashes again and again, or its disk or network stalls.

      - alert: NsqMoveStuck
        expr: max by (job) (nsq_cluster_partitions{state="moving"}) > 0
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "Partitions of {{ $labels.job }} have been moving for two hours"
          description: If nsq_replica_lag_bytes does not fall, the new replica cannot keep up with publishes.

  - name: nsq-operator
    rules:
      - alert: NsqClusterNotReady
        expr: nsq_operator_cluster_condition{condition="Ready"} == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "NsqCluster {{ $labels.nsq_cluster }} is not Ready"
          description: kubectl describe gives the reason.

      - alert: NsqTopicsNotReady
        expr: nsq_operator_topics{ready="false"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} NsqTopics of {{ $labels.nsq_cluster }} are not Ready"
          description: kubectl get nsqtopics gives the reasons.

      - alert: NsqOperatorFailing
        expr: sum by (job, kind) (rate(nsq_operator_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The operator keeps failing to reconcile an {{ $labels.kind }}"
          description: Its log has the error. Brokers do not need it to serve or to fail over.
