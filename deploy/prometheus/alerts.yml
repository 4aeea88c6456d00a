# Alert rules for a scrape job named "nbfilter".
groups:
  - name: nbfilter
    rules:
      - alert: NbfilterDown
        expr: up{job="nbfilter"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "nbfilter does not answer; mail waits or flows unfiltered"}
      - alert: NbfilterStoreDown
        expr: nbfilter_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Redis is unavailable; mail is not scored"}
      - alert: NbfilterModelLost
        expr: nbfilter_model_lost == 1
        labels: {severity: critical}
        annotations: {summary: "The model has vanished or shrunk; restore a backup"}
      - alert: NbfilterDiskFull
        expr: nbfilter_disk_full == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "nbfilter's disk is full; mail is scored, but nothing is learned or recorded"}
      - alert: NbfilterNextHopFailing
        expr: increase(nbfilter_errors_total{kind="next_hop"}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "The next hop fails; senders are told to try again"}
      - alert: NbfilterErrors
        expr: increase(nbfilter_errors_total{kind=~"bug|store|spool|limit"}[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "nbfilter logged failures of kind {{ $labels.kind }}"}
      - alert: NbfilterUntrained
        expr: nbfilter_trained == 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The model has too little training to give verdicts"}
      - alert: NbfilterMisjudgesKnownMail
        expr: nbfilter_known_mail_misjudged == 1
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "The model misjudges mail that it has learned; undo any wrong lessons, then run nbfilter rebuild"}
      - alert: NbfilterUnfamiliarMail
        expr: nbfilter_unfamiliar_messages > 0
        for: 1d
        labels: {severity: info}
        annotations: {summary: "Too little good {{ $labels.kind }} mail is learned; teach some with nbfilter learn --ham"}
      - alert: NbfilterOutgoingSpam
        # The second half catches a login whose counter is new, and so has no increase.
        expr: >-
          sum by (login) (increase(nbfilter_outgoing_messages_total{verdict="spam"}[1h])) > 10
          or sum by (login) (nbfilter_outgoing_messages_total{verdict="spam"}
          unless nbfilter_outgoing_messages_total{verdict="spam"} offset 1h) > 10
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.login }} is sending spam; the password may be stolen"}
      - alert: NbfilterBypassed
        expr: nbfilter_bypass == 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Bypass is still on"}
      - alert: NbfilterIdle
        expr: up{job="nbfilter"} == 1 unless on (instance) increase(nbfilter_messages_total[6h]) > 0
        for: 6h
        labels: {severity: warning}
        annotations: {summary: "No mail reaches nbfilter"}
      - alert: NbfilterSpoolStuck
        expr: nbfilter_spool_oldest_seconds > 600 or nbfilter_spool_set_aside > 0
        labels: {severity: warning}
        annotations: {summary: "Reports wait in the spool; run nbfilter doctor"}
      - alert: NbfilterReportsHeld
        expr: nbfilter_held_reports > 0
        for: 1d
        labels: {severity: info}
        annotations: {summary: "Reports wait to be released or dropped"}
      - alert: NbfilterNoFeedback
        expr: time() - (nbfilter_last_learned_timestamp_seconds > 0) > 21 * 86400
        labels: {severity: info}
        annotations: {summary: "Nothing was reported for three weeks"}
