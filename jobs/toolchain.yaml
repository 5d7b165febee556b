# On every node, install the CUDA toolkit that matches torch, build DeepSpeed with its ops, and test it.
#
# On NVIDIA nodes, in a conda environment that has torch (safe to run twice):
#   clusterconsole run toolchain.yaml -e 'ACTIVATE=source ~/miniforge3/bin/activate train'
# On CPU, with nothing installed:
#   clusterconsole run toolchain.yaml --only report --only smoke -e SMOKE_STEPS=10 -e OMP_NUM_THREADS=1
#
# Without ACTIVATE it runs the nodes' python3. For an older stack, add -e CUDA_VERSION=11.8 -e DEEPSPEED_TAG=v0.14.3.
launcher: shell
workdir: ~/clusterconsole-jobs/toolchain
sync: toolchain
cards: none
env:
  ACTIVATE: ""
  AT_ONCE: 1 # nodes that install at the same time; raise it if they do not share the environment
  CONDA: "" # default: mamba, micromamba or conda, whichever is there
  CUDA_VERSION: "" # default: torch's
  TORCH_CUDA_ARCH_LIST: "" # default: the node's cards; list them all if unlike nodes share the environment
  DEEPSPEED_REPOSITORY: https://github.com/deepspeedai/DeepSpeed.git
  DEEPSPEED_TAG: v0.20.3
  DEEPSPEED_OPS: AIO FUSED_ADAM CPU_ADAM
  DS_BUILD_OPS: 0 # 1: also every other op that can be built
  BUILD_DIR: ~/build
  SMOKE_STEPS: 100
setup: |
  eval "$ACTIVATE"
  source ./cuda_env.sh
steps:
  - {name: report, command: python3 facts.py, needs: {modules: [torch]}}
  - {name: toolkit, command: bash install.sh toolkit, parallel: $AT_ONCE}
  - {name: deepspeed, command: bash install.sh deepspeed, parallel: $AT_ONCE}
  - {name: verify, command: python3 -m deepspeed.env_report && python3 verify.py, cards: free, per_node: 1}
  - name: smoke
    command: python3 smoke.py --max_steps "$SMOKE_STEPS"
    cards: free
    per_node: 1
    needs: {modules: [deepspeed, transformers, accelerate]}
