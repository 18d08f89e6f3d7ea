# Two tasks in turn, each on a cluster of its own:
#   aloft jobs launch examples/managed/pipeline.yaml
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
