# Settings for the whole installation. Put one such file in the watched folder.
apiVersion: orchestrator/v1
kind: Cluster
metadata:
  name: cluster
spec:
  timezone: Europe/Berlin
  env:
    SCRATCH: /var/tmp
  taskCancelGracePeriod: 1m  # time to write a checkpoint
  historyRetention: 90d
