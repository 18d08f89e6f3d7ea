# A sweep of 30 runs, from one command to their results on your machine. From the repository's root:
#   aloft jobs launch --infra local --max-parallel 4 examples/sweep/task.yaml \
#     --sweep LR=0.001,0.003,0.01,0.03,0.1 --sweep MOMENTUM=0,0.9 --sweep SEED=1,2,3
#   aloft jobs cp --wait -n fit metrics.txt results
#   sort -g results/*/metrics.txt | head -n 3
name: fit
workdir: examples/sweep

# These are kept when each run ends, even if it fails. `aloft jobs cp 7:model.txt .` fetches one run's model.
artifacts: [metrics.txt, model.txt]

run: awk -v lr="$LR" -v momentum="$MOMENTUM" -v seed="$SEED" -f fit.awk
