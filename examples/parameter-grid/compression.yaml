# Tries every combination of two parameters, then ranks the results.
apiVersion: orchestrator/v1
kind: Job
metadata:
  name: compression
  labels: {example: parameter-grid}
spec:
  onChange: Rerun  # add a level, and `rank` runs again by itself
  tasks:
    - name: measure
      sweep:
        matrix:
          lines: [1000, 100000]
          level: [1, 6, 9]
      command: |
        bytes=$(seq {{ item.lines }} | gzip -{{ item.level }} | wc -c)
        echo "$bytes bytes for {{ item.lines }} lines at level {{ item.level }}"
      stdout: out/size-***.txt
      outputs: [out/size-***.txt]

    - name: rank
      dependsOn: [measure]
      command: sort -n {{ tasks.measure.outputs }}
