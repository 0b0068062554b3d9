# Two jobs for each weekday night. `orchestrator serve` keeps the schedule; `orchestrator run --rerun` tries it now.
apiVersion: orchestrator/v1
kind: Job
metadata:
  name: prices
spec:
  schedule: {cron: 30 22 * * Mon-Fri, timezone: Europe/London, overlap: Queue}
  tasks:
    - name: fetch
      sweep: {values: [bonds, shares, futures]}
      command: echo {{ item }} $RANDOM
      stdout: out/{{ job.scheduledTime[:10] }}/{{ item }}.txt
      outputs: [{path: "out/{{ job.scheduledTime[:10] }}/{{ item }}.txt", minSize: 1}]
---
apiVersion: orchestrator/v1
kind: Job
metadata:
  name: risk
spec:
  schedule: {cron: 30 22 * * Mon-Fri, timezone: Europe/London, overlap: Queue}
  dependsOn: [{job: prices, sameRun: true}]  # never last night's prices
  tasks:
    - name: report
      workDir: out/{{ job.scheduledTime[:10] }}
      command: echo "priced $(cat *.txt | wc -l) books for {{ job.scheduledTime }}"
