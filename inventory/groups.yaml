# Two kinds of node in one cluster. A job picks with `nodes: "@a100"`, a command with `-n @a100`.
defaults:
  user: train
nodes:
  - host: gpu[01-08]
    groups: [a100]
    env:
      NCCL_IB_HCA: mlx5_0
  - host: gpu[09-10]
    groups: [l40s]
    slots: 4 # use four cards of each
    nic: bond0 # default: the interface that routes to the other nodes
    env:
      NCCL_IB_DISABLE: 1
