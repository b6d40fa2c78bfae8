# Example Prometheus alert rules. They expect the scrape job to be called milterd.
groups:
  - name: milterd
    rules:
      - alert: MilterdDown
        expr: up{job="milterd"} == 0 or milterd_answering == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "milterd on {{ $labels.instance }} does not answer, so mail passes unfiltered. Run milterd doctor."

      - alert: MilterdNotReady
        expr: milterd_ready == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "milterd on {{ $labels.instance }} has no usable model. Run milterd status."

      # Postfix is told to deliver without the milter, so a broken socket shows only as silence.
      - alert: MilterdSeesNoMail
        expr: sum without (action) (increase(milterd_messages_total[6h])) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "No mail has reached milterd on {{ $labels.instance }} for hours. Run milterd doctor."

      # Behind a proxy or fetchmail on loopback, all mail looks internal. One test message of doctor's is not enough
      # to hide that.
      - alert: MilterdSkipsAllMail
        expr: >-
          sum without (action) (increase(milterd_messages_total{action="skip"}[6h])) >= 10
          unless sum without (action) (increase(milterd_messages_total{action!="skip"}[6h])) >= 2
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "milterd on {{ $labels.instance }} skips all mail as internal. Add the proxy to policy.relays."

      - alert: MilterdLoginStopped
        expr: max by (login) (milterd_outgoing_stopped) == 1
        labels: {severity: critical}
        annotations:
          summary: "milterd defers the mail of {{ $labels.login }}. Run milterd outgoing list."

      - alert: MilterdMailUnscanned
        expr: increase(milterd_messages_total{action="unscanned"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "milterd on {{ $labels.instance }} delivered mail unscanned. Its log says why."

      - alert: MilterdSlow
        expr: histogram_quantile(0.99, rate(milterd_scan_seconds_bucket[10m])) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Scans on {{ $labels.instance }} take seconds. Check the load, and milter.workers."

      - alert: MilterdWorkersRestarting
        expr: increase(milterd_worker_restarts_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "milterd on {{ $labels.instance }} keeps replacing its processes. Its log says why."

      - alert: MilterdReloadRefused
        expr: increase(milterd_reload_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "milterd on {{ $labels.instance }} refused a model or its settings. Run milterd doctor."

      - alert: MilterdDatabaseDown
        expr: milterd_database_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "milterd on {{ $labels.instance }} cannot use its database. It filters, but does not learn."

      - alert: MilterdNotLearning
        expr: milterd_pending_labels > 0 or milterd_model_held_back == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Corrections on {{ $labels.instance }} are not being applied. Run milterd status."

      - alert: MilterdModelOld
        expr: milterd_model_age_seconds > 60 * 86400
        labels: {severity: info}
        annotations:
          summary: "The model on {{ $labels.instance }} is two months old. Train it on recent mail."

      - alert: MilterdQuarantineFilling
        expr: milterd_quarantine_host_bytes > 0.8 * milterd_quarantine_limit_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The quarantine on {{ $labels.instance }} is nearly full. Review it, or raise its limit."

      - alert: MilterdCannotHold
        expr: increase(milterd_hold_failures_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "milterd on {{ $labels.instance }} delivered mail that it should have held. Its log says why."
