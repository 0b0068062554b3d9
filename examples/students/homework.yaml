apiVersion: orchestrator/v1
kind: Job
metadata:
  name: homework
spec:
  template: students
  tasks:
    - name: exercise
      sweep: 1-3
      command: echo "exercise * is done"
