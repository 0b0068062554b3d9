# A step that fails at first, as a download might, and a job that waits for it.
apiVersion: orchestrator/v1
kind: Job
metadata:
  name: fetch
spec:
  tasks:
    - name: download
      sweep:
        values: [north, south, "east & west"]
      maxParallel: 2
      retries: 2
      retryDelay: 200ms
      runTime: 1m
      command: |
        if [ {{ attempt }} -lt 2 ]; then echo "connection reset" >&2; exit 1; fi
        echo "readings from {{ item }}"
      stdout: out/region-*.txt
      outputs: [{path: out/region-*.txt, minSize: 1}]
---
apiVersion: orchestrator/v1
kind: Job
metadata:
  name: report
spec:
  dependsOn: [fetch]
  tasks:
    - name: combine
      inputs: [out/region-*.txt]
      command: cat out/region-*.txt
