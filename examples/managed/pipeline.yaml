# Two tasks in turn, each on a cluster of its own.
name: train-then-score
---
name: train
resources:
  cpus: 2
run: echo "training as $SKYPILOT_TASK_ID"
---
name: score
resources:
  cpus: 1
run: echo "scoring"
