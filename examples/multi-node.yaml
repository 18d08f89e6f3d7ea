# One job on two nodes, which start together and fail together:
#   aloft launch -c pair examples/multi-node.yaml
name: multi-node

num_nodes: 2

run: |
  first=$(echo "$SKYPILOT_NODE_IPS" | head -n 1)
  echo "I am rank $SKYPILOT_NODE_RANK of $SKYPILOT_NUM_NODES; the first node is at $first"
