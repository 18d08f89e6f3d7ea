# Trains a small neural network, with only Python. From the repository's root:
#   aloft launch -y -c demo examples/train/task.yaml --env EPOCHS=40
#   aloft cp demo:model.json .
#   aloft down -y demo
workdir: examples/train
envs:
  EPOCHS: 20
run: python3 train.py --epochs "$EPOCHS"
