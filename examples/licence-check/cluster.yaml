# For licences that other machines use too, so that only their server knows how many are free.
# If this cluster has them all to itself, `licenses: {solver: 2}` here does the same with no filter.
apiVersion: orchestrator/v1
kind: Cluster
metadata:
  name: cluster
spec:
  activationFilter:
    command: check-licences
  defaultHoldDuration: 1m
