# The smallest task. It needs no cluster and no account:
#   aloft launch -y examples/hello.yaml
name: hello

resources:
  infra: local

setup: echo "Setup runs first, on every node."

run: echo "Hello from $(hostname), job $SKYPILOT_INTERNAL_JOB_ID."
