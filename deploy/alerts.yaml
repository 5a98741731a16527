# Prometheus alert rules. They expect the admin port to be scraped by a job named chproxy-dedup.
#
# A counter's series first appears with its first event, which increase() cannot
# see. Rules on rare events therefore also fire on a series that is new.
groups:
  - name: chproxy-dedup
    rules:
      - alert: ChproxyDedupDown
        expr: up{job="chproxy-dedup"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The proxy at {{ $labels.instance }} does not answer scrapes."

      - alert: ChproxyDedupNoUpstream
        expr: max by (instance) (chproxy_dedup_upstream_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The proxy at {{ $labels.instance }} can reach no ClickHouse server."

      - alert: ChproxyDedupUpstreamDown
        expr: min by (upstream) (chproxy_dedup_upstream_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "ClickHouse at {{ $labels.upstream }} fails its health checks."

      - alert: ChproxyDedupReloadFailed
        expr: min by (instance) (chproxy_dedup_config_last_reload_successful) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs an old policy and would not restart. Run `chproxy-dedup check`."

      - alert: ChproxyDedupDryRunLeftOn
        expr: max by (instance) (chproxy_dedup_dry_run) == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has been in a dry run for a day, and guarantees nothing."

      - alert: ChproxyDedupRefusing
        expr: sum by (table, reason) (rate(chproxy_dedup_refusals_total{reason!~"client_gone|server_error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Statements keep being refused ({{ $labels.reason }}). The clients' errors name the remedy."

      - alert: ChproxyDedupExactReadsPassed
        expr: |
          count by (table, reason) (
            increase(chproxy_dedup_unsupported_passed_total[15m]) > 0
            or chproxy_dedup_unsupported_passed_total unless chproxy_dedup_unsupported_passed_total offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: "Exact reads of {{ $labels.table }} ran unchanged ({{ $labels.reason }}), and may have counted duplicates."

      - alert: ChproxyDedupExactReadsSlow
        expr: histogram_quantile(0.95, sum by (caller, le) (rate(chproxy_dedup_query_duration_seconds_bucket{outcome="rewritten"}[5m]))) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the exact reads of {{ $labels.caller }} take more than 5 s. A freshness window would share their cost."

      # INSERT … SELECT and inserts into table functions never get a token, so there is nothing to fix.
      - alert: ChproxyDedupInsertsUnprotected
        expr: sum by (table, reason) (rate(chproxy_dedup_inserts_unprotected_total{reason!~"select|table_function"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A retried insert into {{ $labels.table }} would be stored twice ({{ $labels.reason }}). Run `chproxy-dedup doctor`."

      - alert: ChproxyDedupInsertOutcomeUnknown
        expr: |
          count by (table) (
            increase(chproxy_dedup_inserts_outcome_unknown_total[15m]) > 0
            or chproxy_dedup_inserts_outcome_unknown_total unless chproxy_dedup_inserts_outcome_unknown_total offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: "An insert into {{ $labels.table }} may or may not have been stored. Its client was told so."

      - alert: ChproxyDedupInsertsDropped
        expr: |
          count by (table) (
            increase(chproxy_dedup_inserts_deduplicated_total[15m]) > 0
            or chproxy_dedup_inserts_deduplicated_total unless chproxy_dedup_inserts_deduplicated_total offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: "The server dropped an insert into {{ $labels.table }} as a repeat. That is right for a retry, and a loss otherwise. The log has its user and query id."

      - alert: ChproxyDedupInsertDropsUnknown
        expr: |
          count by (table, reason) (
            increase(chproxy_dedup_inserts_unchecked_total[15m]) > 0
            or chproxy_dedup_inserts_unchecked_total unless chproxy_dedup_inserts_unchecked_total offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: "The proxy cannot tell whether inserts into {{ $labels.table }} were dropped ({{ $labels.reason }}). The status page names the remedy."

      - alert: ChproxyDedupLatestUnchecked
        expr: |
          count by (table) (
            increase(chproxy_dedup_latest_unchecked_total[15m]) > 0
            or chproxy_dedup_latest_unchecked_total unless chproxy_dedup_latest_unchecked_total offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: "Reads of {{ $labels.table }} may have missed acknowledged rows, since no login may check the replica. Run `chproxy-dedup doctor`."

      - alert: ChproxyDedupReplicaLagging
        expr: max by (upstream) (chproxy_dedup_replica_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "ClickHouse at {{ $labels.upstream }} is over five minutes behind its replicas."

      - alert: ChproxyDedupReplicaReadOnly
        expr: max by (upstream) (chproxy_dedup_replica_readonly_tables) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "ClickHouse at {{ $labels.upstream }} has read-only tables. Check its connection to Keeper."

      - alert: ChproxyDedupSpoolNearlyFull
        expr: sum by (instance) (chproxy_dedup_spool_bytes) / sum by (instance) (chproxy_dedup_spool_budget_bytes) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The spool of {{ $labels.instance }} is over 80% full. Past spool.max_total_bytes, inserts get no token."

      - alert: ChproxyDedupConnectionsRefused
        expr: sum by (instance, reason) (rate(chproxy_dedup_connections_refused_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps turning clients away ({{ $labels.reason }})."

      - alert: ChproxyDedupAuditFault
        expr: sum by (instance, table) (chproxy_dedup_audits_total{verdict="fault"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "An exact read of {{ $labels.table }} was wrong on {{ $labels.instance }}. Its shortcut is off, and the log has the details."

      - alert: ChproxyDedupEventualReadsDiffer
        expr: |
          sum by (table, caller) (increase(chproxy_dedup_audits_total{verdict="differs"}[6h]))
          / sum by (table, caller) (increase(chproxy_dedup_audits_total{verdict=~"same|differs"}[6h])) > 0.5
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Most audited reads of {{ $labels.table }} by {{ $labels.caller }} were wrong. That caller may need exact reads."

      - alert: ChproxyDedupFindings
        expr: max by (id) (chproxy_dedup_findings{severity="error"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A promise cannot be kept ({{ $labels.id }}). The status page and `chproxy-dedup doctor` have the fix."
