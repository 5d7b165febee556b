# The nodes. Each name is reached as `ssh NAME` would reach it. A DeepSpeed or MPI hostfile works too.
nodes:
  - host: localhost        # replace it with your own, such as gpu[01-08]
    # slots: 8             # ranks on each; the default is the cards found
    # user: train
    # groups: [a100]
