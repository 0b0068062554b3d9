# Every job must name a project from projects.txt. The filter mends its letter case.
apiVersion: orchestrator/v1
kind: Cluster
metadata:
  name: cluster
spec:
  submissionFilter:
    command: check-project
    timeout: 5s
