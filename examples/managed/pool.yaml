# From one to four workers, each set up once.
pool:
  min_workers: 1
  max_workers: 4

resources:
  cpus: 2

setup: echo "the weights" >~/model
