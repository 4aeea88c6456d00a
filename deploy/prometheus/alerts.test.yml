# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="nbfilter", instance="idle"}', values: "1x800"}
      - {series: 'up{job="nbfilter", instance="busy"}', values: "1x800"}
      - {series: 'nbfilter_messages_total{instance="busy", verdict="ham"}', values: "0+1x800"}
      - {series: 'nbfilter_store_up{instance="busy"}', values: "1x10 0x10"}
      - {series: 'nbfilter_known_mail_misjudged{instance="busy"}', values: "0x10 1x30"}
      - {series: 'nbfilter_outgoing_messages_total{login="stolen", verdict="spam"}', values: "_x10 500x10"}
    alert_rule_test:
      - eval_time: 15m
        alertname: NbfilterOutgoingSpam
        exp_alerts:
          - exp_labels: {severity: critical, login: stolen}
            exp_annotations: {summary: "stolen is sending spam; the password may be stolen"}
      - eval_time: 30m
        alertname: NbfilterMisjudgesKnownMail
        exp_alerts:
          - exp_labels: {severity: critical, instance: busy}
            exp_annotations: {summary: "The model misjudges mail that it has learned; undo any wrong lessons, then run nbfilter rebuild"}
      - {eval_time: 10m, alertname: NbfilterStoreDown, exp_alerts: []}
      - eval_time: 15m
        alertname: NbfilterStoreDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: busy}
            exp_annotations: {summary: "Redis is unavailable; mail is not scored"}
      - eval_time: 13h
        alertname: NbfilterIdle
        exp_alerts:
          - exp_labels: {severity: warning, job: nbfilter, instance: idle}
            exp_annotations: {summary: "No mail reaches nbfilter"}
