# Workstations lend their nights and weekends. These nodes all share this machine, so the example can be tried anywhere:
#   orchestrator serve .
#   orchestrator describe node ws-01
apiVersion: orchestrator/v1
kind: NodeTemplate
metadata:
  name: workstations
spec:
  nodes: ["ws-*"]
  groups: [lab]
  availability:
    windows:
      - {days: [Sun-Fri], from: "18:00", to: "07:30"}
      - {days: [Sat, Sun]}
    drain: 20m
    userActivity: {inputIdleFor: 10m, cpuBelow: 20, cpuIdleFor: 5m}
---
apiVersion: orchestrator/v1
kind: Node
metadata: {name: ws-01}
spec: {local: true, cores: 2}
---
apiVersion: orchestrator/v1
kind: Node
metadata: {name: ws-02}
spec: {local: true, cores: 2}
---
apiVersion: orchestrator/v1
kind: Node
metadata: {name: server}
spec: {local: true, cores: 1}
