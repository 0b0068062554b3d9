apiVersion: orchestrator/v1
kind: Job
metadata:
  name: solve
spec:
  licenses: {solver: 2}
  tasks:
    - name: main
      command: echo "solved with two licences"
