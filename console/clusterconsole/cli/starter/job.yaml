# This runs as it is, to prove the way to every node: clusterconsole run job.yaml
name: hello
launcher: shell            # deepspeed | torchrun | ray | shell
cards: none
command: echo "node $NODE_RANK of $NNODES is $(hostname), at $NODE_ADDR on $NCCL_SOCKET_IFNAME"

# To train, replace the lines above with these:
#
# name: train
# launcher: deepspeed
# workdir: ~/train                     # on the nodes
# sync: .                              # copy this folder there first
# setup: source ~/venv/bin/activate
# env:
#   LR: 2e-5                           # change it for one run with -e LR=1e-5
#   DATA: ~/corpus/train*.jsonl
# command: train.py --learning_rate $LR --data $DATA
# needs:
#   paths: [$DATA]                     # checked on every node before anything starts
