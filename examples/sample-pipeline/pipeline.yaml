# Three steps for each row of samples.csv, then a merge. Add or correct a row, and only that sample runs.
apiVersion: orchestrator/v1
kind: Job
metadata:
  name: samples
spec:
  onChange: Rerun
  tasks:
    - name: sequence
      sweep: &samples {file: samples.csv, key: [sample]}
      command:
        - awk
        - -v
        - n={{ item.bases }}
        - -v
        - seed={{ item.seed }}
        - BEGIN { srand(seed); while (n-- > 0) printf "%s", substr("ACGTN", 1 + int(rand() ^* 5), 1) }
      stdout: out/{{ item.sample }}/raw.txt
      outputs: ["out/{{ item.sample }}/raw.txt"]

    - name: clean
      sweep: *samples
      dependsOn: [{task: sequence, each: true}]
      command: tr -d N
      stdin: out/{{ item.sample }}/raw.txt
      stdout: out/{{ item.sample }}/clean.txt
      outputs: ["out/{{ item.sample }}/clean.txt"]

    - name: count
      sweep: *samples
      dependsOn: [{task: clean, each: true}]
      command: echo {{ item.sample }} has $(tr -cd GC | wc -c) G or C
      stdin: out/{{ item.sample }}/clean.txt
      stdout: out/{{ item.sample }}/count.txt
      outputs: ["out/{{ item.sample }}/count.txt"]

    - name: merge
      dependsOn: [count]
      command: cat {{ tasks.count.outputs }}
