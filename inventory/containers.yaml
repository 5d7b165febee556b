# Ascend nodes whose software is in a container that is already running, with the host's network.
defaults:
  exec_prefix: docker exec -i trainer # checks and runs happen inside it
  python: /usr/local/bin/python3 # runs the agent; a job's own Python comes from its `setup`
  state_dir: /data/clusterconsole # on a volume, so that logs outlive the container
nodes:
  - host: npu[1-2]
    slots: 16
