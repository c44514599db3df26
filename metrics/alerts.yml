groups:
  - name: huddle
    rules:
      - alert: HuddleCollectiveStuck
        expr: max by (job_name, job_id, group, group_id, uid) (huddle_group_oldest_collective_age_seconds) > 300
        labels:
          severity: critical
        annotations:
          summary: 'A collective of group "{{ $labels.group }}" in job "{{ $labels.job_name }}" has been pending for {{ $value | humanizeDuration }}.'
          description: Run `huddle status` on one of its nodes to see the root cause.

      # A rank's own node reports all of its lateness, and other nodes report only a part of it, so
      # take the maximum over the nodes.
      - record: rank:huddle_rank_lateness_seconds:rate5m
        expr: >-
          max by (job_name, job_id, group, group_id, uid, rank, global_rank)
          (rate(huddle_rank_lateness_seconds_total[5m]))

      # A straggler must also be well above its group's mean. If all ranks but one are late, that
      # one is merely early, and no rank is a straggler.
      - alert: HuddleStraggler
        expr: >-
          rank:huddle_rank_lateness_seconds:rate5m > 0.1
          and rank:huddle_rank_lateness_seconds:rate5m > on (group_id) group_left ()
          1.6 * avg by (group_id) (rank:huddle_rank_lateness_seconds:rate5m)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Rank {{ $labels.global_rank }} of job "{{ $labels.job_name }}" keeps group "{{ $labels.group }}" waiting for {{ $value | humanizePercentage }} of the time.'
          description: '`huddle status` names the straggler, which this rank may only be waiting for. Look at its input, and at what else runs there.'

      - alert: HuddlePeerSilent
        expr: huddle_peer_silence_seconds > 10
        labels:
          severity: warning
        annotations:
          summary: The daemon on {{ $labels.peer_host }} has not answered {{ $labels.instance }} for {{ $value | humanizeDuration }}.
          description: Calls that need it are waiting. Check that node, and the network to {{ $labels.peer }}.

      - alert: HuddlePeerLost
        expr: increase(huddle_errors_total{cause="daemon_lost"}[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: Groups on {{ $labels.instance }} have failed, because a daemon was lost or stopped.
          description: '`huddle status` and `journalctl -u huddled` there name the peer.'

      - alert: HuddleQuotaNear
        expr: huddle_user_quota_ratio > 0.9
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: User {{ $labels.uid }} has taken {{ $value | humanizePercentage }} of its quota for {{ $labels.resource }} on {{ $labels.instance }}.
          description: Raise quotas.{{ $labels.resource }} in the configuration, and reload the daemon.
