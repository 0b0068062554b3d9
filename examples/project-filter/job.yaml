apiVersion: orchestrator/v1
kind: Job
metadata:
  name: assemble
spec:
  project: genomics  # take this out, and the job is refused
  tasks:
    - name: main
      command: echo "charged to a known project"
