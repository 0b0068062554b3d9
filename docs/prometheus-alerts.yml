# Alert rules for what a controller cannot report by itself. They expect the scrape job to be named `orchestrator`.
groups:
  - name: orchestrator
    rules:
      - alert: OrchestratorDown
        expr: up{job="orchestrator"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The controller at {{ $labels.instance }} does not answer, or refuses the scraper's token.
      - alert: OrchestratorNotScraped
        expr: absent(up{job="orchestrator"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus has no target in the job orchestrator.
      - alert: OrchestratorTrouble
        expr: orchestrator_trouble == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The controller at {{ $labels.instance }} has a fault. Run `orchestrator status`.
      - alert: OrchestratorChannelFailing
        expr: orchestrator_oldest_notice_seconds > 900 and orchestrator_channel_failing == 1
        labels: {severity: warning}
        annotations:
          summary: The channel {{ $labels.channel }} has not delivered a notice for 15 minutes.
      - alert: OrchestratorBackupFailing
        expr: orchestrator_backup_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller at {{ $labels.instance }} cannot make its backups. Run `orchestrator status`.
      - alert: OrchestratorNoNodes
        expr: >-
          orchestrator_nodes{state="Online"} == 0
          and ignoring (state) orchestrator_nodes{state="Unreachable"} > 0
          and ignoring (state) orchestrator_subtasks{state="Queued"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Work is queued at {{ $labels.instance }}, but no node is online and some cannot be reached.
