# Each node gets scratch space when it joins the job, and has it cleared when it leaves, however that comes about.
apiVersion: orchestrator/v1
kind: Job
metadata:
  name: scratch
spec:
  env:
    SCRATCH: out/scratch-{{ job.id }}-{{ node.name }}
  tasks:
    - name: prepare
      type: NodePrep
      command: mkdir -p "$SCRATCH" && seq 100000 > "$SCRATCH/reference.txt"

    - name: search
      sweep: 1-6
      command: grep -c * "$SCRATCH/reference.txt" | tee "$SCRATCH/count-*.txt"

    - name: tidy
      type: NodeRelease
      command: rm "$SCRATCH"/^* && rmdir "$SCRATCH" && echo "cleared $SCRATCH"  # ^* is the shell's *
