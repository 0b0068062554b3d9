# By day this runs on the server alone. At night it grows onto the idle workstations.
apiVersion: orchestrator/v1
kind: Job
metadata:
  name: overnight
spec:
  tasks:
    - name: frames
      sweep: 1-12
      runTime: 30m  # so no frame starts where the window would close on it
      command: echo "frame * on $ORCHESTRATOR_NODE"
