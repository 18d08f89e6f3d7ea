# PyTorch DDP on two nodes, on CPUs. It checkpoints to a volume, and after a preemption carries on from there.
#
#   aloft volumes apply -n checkpoints --type k8s-pvc --size 1Gi
#   aloft jobs launch examples/ddp/task.yaml
#
# Both nodes mount the volume, so it needs a storage class that they can share.
name: ddp

num_nodes: 2

resources:
  cpus: 1

workdir: examples/ddp

volumes:
  /checkpoints: checkpoints

envs:
  STEPS: 3000

setup: python -c 'import torch' 2>/dev/null || pip install torch

run: |
  python -m torch.distributed.run \
    --nnodes "$SKYPILOT_NUM_NODES" --node-rank "$SKYPILOT_NODE_RANK" --nproc-per-node 1 \
    --master-addr "$(echo "$SKYPILOT_NODE_IPS" | head -n 1)" --master-port 29500 \
    train.py --steps "$STEPS" --checkpoint "/checkpoints/$SKYPILOT_TASK_ID.pt"
