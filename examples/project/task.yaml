# A project folder, a variable, a secret, and results to fetch. From the repository's root:
#   aloft launch -c dev examples/project/task.yaml --secret API_KEY=anything
#   aloft exec dev examples/project/task.yaml --secret API_KEY=anything --env EPOCHS=5
#   aloft cp dev:results .
name: project

# Synced to ~/sky_workdir, where setup and run start. Paths are relative to where you run aloft.
workdir: examples/project

envs:
  EPOCHS: 3

secrets:
  API_KEY: # no value, so it must be given

max_duration: 1h

setup: mkdir -p results

run: sh train.sh
