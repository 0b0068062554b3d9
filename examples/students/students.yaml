# A template that keeps coursework small, and a pool that guarantees it a quarter of the cores.
# To limit who may use it, add `groups: [students]`. To hold every job to such limits, name the template `default`.
apiVersion: orchestrator/v1
kind: JobTemplate
metadata:
  name: students
spec:
  pool: teaching
  defaults:
    priority: BelowNormal
    runTime: 4h
  constraints:
    priority: {min: Lowest, max: Normal}
    runTime: {max: 8h}
    resources.max: {max: 16}
    exclusive: {allowed: [false]}
    preemptable: {allowed: [true]}
---
apiVersion: orchestrator/v1
kind: Cluster
metadata:
  name: cluster
spec:
  scheduling:
    pools: {teaching: 1, default: 3}
