rule_files: [../../metrics/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a collective that stays pending is stuck, and slow ones that end are not
    interval: 1m
    input_series:
      - series: huddle_group_oldest_collective_age_seconds{instance="a",job_name="train.py",job_id="7",group="stuck",group_id="1",uid="5"}
        values: 0+60x10
      - series: huddle_group_oldest_collective_age_seconds{instance="b",job_name="train.py",job_id="7",group="stuck",group_id="1",uid="5"}
        values: 0x10
      - series: huddle_group_oldest_collective_age_seconds{instance="a",job_name="train.py",job_id="7",group="slow",group_id="2",uid="5"}
        values: 0+60x4 0+60x4
    alert_rule_test:
      - {eval_time: 4m, alertname: HuddleCollectiveStuck, exp_alerts: []}
      - eval_time: 6m
        alertname: HuddleCollectiveStuck
        exp_alerts:
          - exp_labels: {severity: critical, job_name: train.py, job_id: "7", group: stuck, group_id: "1", uid: "5"}
            exp_annotations:
              summary: A collective of group "stuck" in job "train.py" has been pending for 6m 0s.
              description: Run `huddle status` on one of its nodes to see the root cause.

  - name: one late rank is a straggler, but ranks behind an early one are not
    interval: 1m
    input_series:
      - series: huddle_rank_lateness_seconds_total{instance="a",job_name="train.py",job_id="7",group="late",group_id="1",uid="5",rank="0",global_rank="4"}
        values: 0x20
      - series: huddle_rank_lateness_seconds_total{instance="a",job_name="train.py",job_id="7",group="late",group_id="1",uid="5",rank="1",global_rank="5"}
        values: 0+12x20
      - series: huddle_rank_lateness_seconds_total{instance="b",job_name="train.py",job_id="7",group="late",group_id="1",uid="5",rank="1",global_rank="5"}
        values: 0+15x20
      - series: huddle_rank_lateness_seconds_total{instance="a",job_name="train.py",job_id="7",group="early",group_id="2",uid="5",rank="0",global_rank="4"}
        values: 0x20
      - series: huddle_rank_lateness_seconds_total{instance="a",job_name="train.py",job_id="7",group="early",group_id="2",uid="5",rank="1",global_rank="5"}
        values: 0+15x20
      - series: huddle_rank_lateness_seconds_total{instance="a",job_name="train.py",job_id="7",group="early",group_id="2",uid="5",rank="2",global_rank="6"}
        values: 0+15x20
      - series: huddle_rank_lateness_seconds_total{instance="a",job_name="train.py",job_id="7",group="even",group_id="3",uid="5",rank="0",global_rank="4"}
        values: 0x20
      - series: huddle_rank_lateness_seconds_total{instance="a",job_name="train.py",job_id="7",group="even",group_id="3",uid="5",rank="1",global_rank="5"}
        values: 0+1x20
    alert_rule_test:
      - {eval_time: 8m, alertname: HuddleStraggler, exp_alerts: []}
      - eval_time: 18m
        alertname: HuddleStraggler
        exp_alerts:
          - exp_labels: {severity: warning, job_name: train.py, job_id: "7", group: late, group_id: "1", uid: "5", rank: "1", global_rank: "5"}
            exp_annotations:
              summary: Rank 5 of job "train.py" keeps group "late" waiting for 25% of the time.
              description: '`huddle status` names the straggler, which this rank may only be waiting for. Look at its input, and at what else runs there.'

  - name: a peer that stays silent fires, and a short pause does not
    interval: 1m
    input_series:
      - series: huddle_peer_silence_seconds{instance="a",peer="10.0.0.2:29600",peer_host="b"}
        values: 0 30 90 0
      - series: huddle_peer_silence_seconds{instance="a",peer="10.0.0.3:29600",peer_host="c"}
        values: 0 3 3 0
    alert_rule_test:
      - eval_time: 2m
        alertname: HuddlePeerSilent
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, peer: "10.0.0.2:29600", peer_host: b}
            exp_annotations:
              summary: The daemon on b has not answered a for 1m 30s.
              description: Calls that need it are waiting. Check that node, and the network to 10.0.0.2:29600.
      - {eval_time: 3m, alertname: HuddlePeerSilent, exp_alerts: []}

  - name: a lost daemon fires for ten minutes, and a lost rank does not
    interval: 1m
    input_series:
      - series: huddle_errors_total{instance="a",cause="daemon_lost"}
        values: 0 0 1x20
      - series: huddle_errors_total{instance="b",cause="rank_lost"}
        values: 0+1x20
    alert_rule_test:
      - {eval_time: 1m, alertname: HuddlePeerLost, exp_alerts: []}
      - eval_time: 3m
        alertname: HuddlePeerLost
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, cause: daemon_lost}
            exp_annotations:
              summary: Groups on a have failed, because a daemon was lost or stopped.
              description: '`huddle status` and `journalctl -u huddled` there name the peer.'
      - {eval_time: 15m, alertname: HuddlePeerLost, exp_alerts: []}

  - name: a quota that stays nearly full fires, and a moment's peak does not
    interval: 1m
    input_series:
      - series: huddle_user_quota_ratio{instance="a",uid="5",resource="memory"}
        values: 0.5 0.95x5
      - series: huddle_user_quota_ratio{instance="a",uid="5",resource="calls"}
        values: 0 0 0 1 0
    alert_rule_test:
      - eval_time: 3m
        alertname: HuddleQuotaNear
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, uid: "5", resource: memory}
            exp_annotations:
              summary: User 5 has taken 95% of its quota for memory on a.
              description: Raise quotas.memory in the configuration, and reload the daemon.
