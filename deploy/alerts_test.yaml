# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a proxy that stays away fires, and one missed scrape does not
    interval: 1m
    input_series:
      - series: 'up{job="chproxy-dedup",instance="a"}'
        values: 1 0 1 0x5
      - series: 'up{job="node",instance="b"}'
        values: 0x8
    alert_rule_test:
      - {alertname: ChproxyDedupDown, eval_time: 2m, exp_alerts: []}
      - alertname: ChproxyDedupDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: chproxy-dedup, instance: a}
            exp_annotations: {summary: "The proxy at a does not answer scrapes."}

  - name: one server down warns, and the last one down is critical
    interval: 1m
    input_series:
      - series: 'chproxy_dedup_upstream_up{instance="a",upstream="ch1"}'
        values: 0x20
      - series: 'chproxy_dedup_upstream_up{instance="a",upstream="ch2"}'
        values: 1x10 0x9
    alert_rule_test:
      - {alertname: ChproxyDedupUpstreamDown, eval_time: 3m, exp_alerts: []}
      - {alertname: ChproxyDedupNoUpstream, eval_time: 8m, exp_alerts: []}
      - alertname: ChproxyDedupUpstreamDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: ch1}
            exp_annotations: {summary: "ClickHouse at ch1 fails its health checks."}
      - alertname: ChproxyDedupNoUpstream
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "The proxy at a can reach no ClickHouse server."}

  - name: a bad policy fires until it is corrected
    interval: 1m
    input_series:
      - series: 'chproxy_dedup_config_last_reload_successful{instance="a"}'
        values: 1 0x8 1x3
    alert_rule_test:
      - alertname: ChproxyDedupReloadFailed
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a runs an old policy and would not restart. Run `chproxy-dedup check`."}
      - {alertname: ChproxyDedupReloadFailed, eval_time: 11m, exp_alerts: []}

  - name: a dry run fires after a day
    interval: 1m
    input_series:
      - series: 'chproxy_dedup_dry_run{instance="a"}'
        values: 1x1500
      - series: 'chproxy_dedup_dry_run{instance="b"}'
        values: 0x1500
    alert_rule_test:
      - {alertname: ChproxyDedupDryRunLeftOn, eval_time: 23h, exp_alerts: []}
      - alertname: ChproxyDedupDryRunLeftOn
        eval_time: 1441m
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations: {summary: "a has been in a dry run for a day, and guarantees nothing."}

  - name: steady refusals fire, but not a single one or the server's own errors
    interval: 1m
    input_series:
      - series: 'chproxy_dedup_refusals_total{table="d.t",reason="bad_hint"}'
        values: 0+1x30
      - series: 'chproxy_dedup_refusals_total{table="d.u",reason="bad_hint"}'
        values: 0x5 1x25
      - series: 'chproxy_dedup_refusals_total{reason="server_error"}'
        values: 0+9x30
    alert_rule_test:
      - {alertname: ChproxyDedupRefusing, eval_time: 10m, exp_alerts: []}
      - alertname: ChproxyDedupRefusing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, table: d.t, reason: bad_hint}
            exp_annotations: {summary: "Statements keep being refused (bad_hint). The clients' errors name the remedy."}

  - name: the first and each later rare event fires, and then clears
    interval: 1m
    input_series:
      - series: 'chproxy_dedup_unsupported_passed_total{table="d.t",reason="r"}'
        values: _x20 1x29 2x10
      - series: 'chproxy_dedup_inserts_outcome_unknown_total{table="d.t"}'
        values: _x20 1x29 2x10
    alert_rule_test:
      - alertname: ChproxyDedupExactReadsPassed
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, table: d.t, reason: r}
            exp_annotations: {summary: "Exact reads of d.t ran unchanged (r), and may have counted duplicates."}
      - {alertname: ChproxyDedupExactReadsPassed, eval_time: 45m, exp_alerts: []}
      - alertname: ChproxyDedupExactReadsPassed
        eval_time: 52m
        exp_alerts:
          - exp_labels: {severity: warning, table: d.t, reason: r}
            exp_annotations: {summary: "Exact reads of d.t ran unchanged (r), and may have counted duplicates."}
      - alertname: ChproxyDedupInsertOutcomeUnknown
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, table: d.t}
            exp_annotations: {summary: "An insert into d.t may or may not have been stored. Its client was told so."}
      - {alertname: ChproxyDedupInsertOutcomeUnknown, eval_time: 45m, exp_alerts: []}
      - alertname: ChproxyDedupInsertOutcomeUnknown
        eval_time: 52m
        exp_alerts:
          - exp_labels: {severity: warning, table: d.t}
            exp_annotations: {summary: "An insert into d.t may or may not have been stored. Its client was told so."}

  - name: slow exact reads fire, and slow untouched ones do not
    interval: 1m
    input_series:
      - series: 'chproxy_dedup_query_duration_seconds_bucket{caller="slow",outcome="rewritten",le="5"}'
        values: 0+50x30
      - series: 'chproxy_dedup_query_duration_seconds_bucket{caller="slow",outcome="rewritten",le="10"}'
        values: 0+100x30
      - series: 'chproxy_dedup_query_duration_seconds_bucket{caller="slow",outcome="rewritten",le="+Inf"}'
        values: 0+100x30
      - series: 'chproxy_dedup_query_duration_seconds_bucket{caller="fast",outcome="rewritten",le="5"}'
        values: 0+99x30
      - series: 'chproxy_dedup_query_duration_seconds_bucket{caller="fast",outcome="rewritten",le="10"}'
        values: 0+100x30
      - series: 'chproxy_dedup_query_duration_seconds_bucket{caller="fast",outcome="rewritten",le="+Inf"}'
        values: 0+100x30
      - series: 'chproxy_dedup_query_duration_seconds_bucket{caller="adhoc",outcome="untouched",le="5"}'
        values: 0+1x30
      - series: 'chproxy_dedup_query_duration_seconds_bucket{caller="adhoc",outcome="untouched",le="10"}'
        values: 0+100x30
      - series: 'chproxy_dedup_query_duration_seconds_bucket{caller="adhoc",outcome="untouched",le="+Inf"}'
        values: 0+100x30
    alert_rule_test:
      - {alertname: ChproxyDedupExactReadsSlow, eval_time: 10m, exp_alerts: []}
      - alertname: ChproxyDedupExactReadsSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, caller: slow}
            exp_annotations: {summary: "Over 5% of the exact reads of slow take more than 5 s. A freshness window would share their cost."}

  - name: unprotected inserts fire while they go on
    interval: 1m
    input_series:
      - series: 'chproxy_dedup_inserts_unprotected_total{table="d.t",reason="r"}'
        values: 0+1x40 40x30
      - series: 'chproxy_dedup_inserts_unprotected_total{table="d.t",reason="select"}'
        values: 0+1x70
    alert_rule_test:
      - alertname: ChproxyDedupInsertsUnprotected
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, table: d.t, reason: r}
            exp_annotations: {summary: "A retried insert into d.t would be stored twice (r). Run `chproxy-dedup doctor`."}
      - {alertname: ChproxyDedupInsertsUnprotected, eval_time: 65m, exp_alerts: []}

  - name: memory and disk count together against the spool's budget
    interval: 1m
    input_series:
      - series: 'chproxy_dedup_spool_bytes{instance="a",medium="disk"}'
        values: 70x20
      - series: 'chproxy_dedup_spool_bytes{instance="a",medium="memory"}'
        values: 5x9 15x10
      - series: 'chproxy_dedup_spool_budget_bytes{instance="a"}'
        values: 100x20
    alert_rule_test:
      - {alertname: ChproxyDedupSpoolNearlyFull, eval_time: 9m, exp_alerts: []}
      - alertname: ChproxyDedupSpoolNearlyFull
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The spool of a is over 80% full. Past spool.max_total_bytes, inserts get no token."}

  - name: clients that keep being turned away fire
    interval: 1m
    input_series:
      - series: 'chproxy_dedup_connections_refused_total{instance="a",reason="r"}'
        values: 0+1x20
    alert_rule_test:
      - {alertname: ChproxyDedupConnectionsRefused, eval_time: 5m, exp_alerts: []}
      - alertname: ChproxyDedupConnectionsRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, reason: r}
            exp_annotations: {summary: "a keeps turning clients away (r)."}

  - name: a dropped or unchecked statement fires at its first event, and then rests
    interval: 1m
    input_series:
      - series: 'chproxy_dedup_inserts_deduplicated_total{table="d.t"}'
        values: _x20 1x30
      - series: 'chproxy_dedup_inserts_unchecked_total{table="d.t",reason="r"}'
        values: _x20 1x30
      - series: 'chproxy_dedup_latest_unchecked_total{table="d.t"}'
        values: _x20 1x30
    alert_rule_test:
      - {alertname: ChproxyDedupInsertsDropped, eval_time: 45m, exp_alerts: []}
      - alertname: ChproxyDedupInsertsDropped
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, table: d.t}
            exp_annotations: {summary: "The server dropped an insert into d.t as a repeat. That is right for a retry, and a loss otherwise. The log has its user and query id."}
      - {alertname: ChproxyDedupInsertDropsUnknown, eval_time: 45m, exp_alerts: []}
      - alertname: ChproxyDedupInsertDropsUnknown
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, table: d.t, reason: r}
            exp_annotations: {summary: "The proxy cannot tell whether inserts into d.t were dropped (r). The status page names the remedy."}
      - {alertname: ChproxyDedupLatestUnchecked, eval_time: 45m, exp_alerts: []}
      - alertname: ChproxyDedupLatestUnchecked
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, table: d.t}
            exp_annotations: {summary: "Reads of d.t may have missed acknowledged rows, since no login may check the replica. Run `chproxy-dedup doctor`."}

  - name: a replica that stays behind or read-only fires
    interval: 1m
    input_series:
      - series: 'chproxy_dedup_replica_lag_seconds{upstream="ch1"}'
        values: 10x9 400x10
      - series: 'chproxy_dedup_replica_readonly_tables{upstream="ch1"}'
        values: 0x9 2x10
    alert_rule_test:
      - {alertname: ChproxyDedupReplicaLagging, eval_time: 12m, exp_alerts: []}
      - alertname: ChproxyDedupReplicaLagging
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: ch1}
            exp_annotations: {summary: "ClickHouse at ch1 is over five minutes behind its replicas."}
      - {alertname: ChproxyDedupReplicaReadOnly, eval_time: 12m, exp_alerts: []}
      - alertname: ChproxyDedupReplicaReadOnly
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: ch1}
            exp_annotations: {summary: "ClickHouse at ch1 has read-only tables. Check its connection to Keeper."}

  - name: a fault fires at once, and wrong eventual reads and findings only if they last
    interval: 5m
    input_series:
      - series: 'chproxy_dedup_audits_total{instance="a",table="shop.orders",caller="checkout",verdict="fault"}'
        values: _ _ 1x20
      - series: 'chproxy_dedup_audits_total{instance="a",table="shop.orders",caller="bi",verdict="differs"}'
        values: 0+3x22
      - series: 'chproxy_dedup_audits_total{instance="a",table="shop.orders",caller="bi",verdict="same"}'
        values: 0+1x22
      - series: 'chproxy_dedup_audits_total{instance="a",table="shop.users",caller="bi",verdict="same"}'
        values: 0+1x22
      - series: 'chproxy_dedup_findings{instance="a",id="view_counts_versions",severity="error"}'
        values: 1x22
      - series: 'chproxy_dedup_findings{instance="a",id="no_version",severity="warning"}'
        values: 1x22
    alert_rule_test:
      - {alertname: ChproxyDedupAuditFault, eval_time: 5m, exp_alerts: []}
      - {alertname: ChproxyDedupEventualReadsDiffer, eval_time: 30m, exp_alerts: []}
      - {alertname: ChproxyDedupFindings, eval_time: 10m, exp_alerts: []}
      - alertname: ChproxyDedupAuditFault
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, table: shop.orders}
            exp_annotations: {summary: "An exact read of shop.orders was wrong on a. Its shortcut is off, and the log has the details."}
      - alertname: ChproxyDedupEventualReadsDiffer
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: info, table: shop.orders, caller: bi}
            exp_annotations: {summary: "Most audited reads of shop.orders by bi were wrong. That caller may need exact reads."}
      - alertname: ChproxyDedupFindings
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, id: view_counts_versions}
            exp_annotations: {summary: "A promise cannot be kept (view_counts_versions). The status page and `chproxy-dedup doctor` have the fix."}
