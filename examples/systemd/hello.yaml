# Copy this into /srv/jobs to see that the service works.
apiVersion: orchestrator/v1
kind: Job
metadata:
  name: service-check
spec:
  tasks:
    - name: whoami
      command: echo "running as $(id -un) on $ORCHESTRATOR_NODE"
