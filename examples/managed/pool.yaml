# From one to four workers, each set up once:
#   aloft jobs pool apply -p eval examples/managed/pool.yaml
#   aloft jobs launch -p eval 'cat ~/model'
pool:
  min_workers: 1
  max_workers: 4

resources:
  cpus: 2

setup: echo "the weights" >~/model
