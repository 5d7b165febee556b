# Train Qwen3-30B-A3B with verl's GRPO on a private Ray cluster of 2 x 16 Ascend NPUs.
#
# On two nodes with CANN, verl and vLLM (no address or NIC is needed):
#   clusterconsole run grpo-ray-ascend.yaml -e HF_MODEL_PATH=/weight/Qwen3-30B-A3B
# It cannot train on CPU. To see what it would start, given an inventory of two nodes:
#   clusterconsole run grpo-ray-ascend.yaml --dry-run
#
# It runs the nodes' python3. For another, add -e 'ACTIVATE=source ~/venv/bin/activate'.
launcher: ray
launcher_args: --dashboard-host=$DASHBOARD_HOST --dashboard-port=$DASHBOARD_PORT
nodes: $NODES
per_node: $PER_NODE
port: $PORT
env:
  ACTIVATE: ""
  NODES: 2
  PER_NODE: 16
  PORT: 6344 # empty: a free one
  DASHBOARD_HOST: $MASTER_ADDR # 127.0.0.1 keeps it off the network: a Ray without tokens lets anyone start jobs there
  DASHBOARD_PORT: 8260
  ASCEND_ROOT: /usr/local/Ascend
  OPEN_FILES: 32768
  CUDA_DEVICE_MAX_CONNECTIONS: 1
  HCCL_EXEC_TIMEOUT: 1800
  HCCL_CONNECT_TIMEOUT: 1800
  HCCL_IF_BASE_PORT: 48890
  VLLM_USE_V1: 1
  VLLM_VERSION: 0.13.0
  VLLM_ASCEND_ENABLE_NZ: 0
  PYTORCH_NPU_ALLOC_CONF: max_split_size_mb:2048
  HF_MODEL_PATH: /weight/Qwen3-30B-A3B
  DIST_CKPT_PATH: /weight/Qwen3-30B-A3B-dist # the same weights in Megatron's format
  TRAIN_DATA_PATH: /data/processed_gsm8k/train.parquet
  TEST_DATA_PATH: /data/processed_gsm8k/test.parquet
  PROJECT: verl_grpo_example_gsm8k_math_base
  EXPERIMENT: qwen3_30b_moe_megatron_base
  SAVE_CKPT_PATH: /data/checkpoints/$PROJECT/$EXPERIMENT
  TP: 4
  PP: 2
  CP: 2
  EP: 8
  ETP: 1
setup: |
  eval "$ACTIVATE"
  ulimit -n "$OPEN_FILES" || ulimit -n hard
  source "$ASCEND_ROOT/ascend-toolkit/set_env.sh"
  source "$ASCEND_ROOT/nnal/atb/set_env.sh"
needs:
  paths:
    - $HF_MODEL_PATH
    - $DIST_CKPT_PATH
    - $TRAIN_DATA_PATH
    - $TEST_DATA_PATH
    - {path: $SAVE_CKPT_PATH, writable: true}
command: |
  -m verl.trainer.main_ppo --config-path=config --config-name=ppo_megatron_trainer.yaml
  algorithm.adv_estimator=grpo
  data.train_files=$TRAIN_DATA_PATH data.val_files=$TEST_DATA_PATH data.train_batch_size=16
  data.max_prompt_length=1024 data.max_response_length=2048 data.filter_overlong_prompts=True data.truncation=left
  actor_rollout_ref.model.path=$HF_MODEL_PATH
  actor_rollout_ref.actor.optim.lr=1e-6
  actor_rollout_ref.actor.ppo_mini_batch_size=16 actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=8
  actor_rollout_ref.actor.megatron.pipeline_model_parallel_size=$PP
  actor_rollout_ref.actor.megatron.tensor_model_parallel_size=$TP
  actor_rollout_ref.actor.megatron.expert_model_parallel_size=$EP
  actor_rollout_ref.actor.megatron.use_dist_checkpointing=True
  actor_rollout_ref.actor.megatron.dist_checkpointing_path=$DIST_CKPT_PATH
  actor_rollout_ref.actor.use_kl_loss=True actor_rollout_ref.actor.kl_loss_coef=0.001
  actor_rollout_ref.actor.kl_loss_type=low_var_kl actor_rollout_ref.actor.entropy_coeff=0
  actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu=1
  actor_rollout_ref.rollout.tensor_model_parallel_size=$TP actor_rollout_ref.rollout.name=vllm
  actor_rollout_ref.rollout.gpu_memory_utilization=0.6 actor_rollout_ref.rollout.n=8
  actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu=1
  actor_rollout_ref.ref.megatron.pipeline_model_parallel_size=$PP
  actor_rollout_ref.ref.megatron.tensor_model_parallel_size=$TP
  actor_rollout_ref.ref.megatron.expert_model_parallel_size=$EP
  actor_rollout_ref.ref.megatron.use_dist_checkpointing=True
  actor_rollout_ref.ref.megatron.dist_checkpointing_path=$DIST_CKPT_PATH
  algorithm.use_kl_in_reward=False
  trainer.critic_warmup=0 trainer.logger=[console] trainer.project_name=$PROJECT trainer.experiment_name=$EXPERIMENT
  trainer.n_gpus_per_node=$NPROC_PER_NODE trainer.nnodes=$NNODES
  trainer.save_freq=20 trainer.default_local_dir=$SAVE_CKPT_PATH trainer.test_freq=20 trainer.total_epochs=10
  actor_rollout_ref.ref.megatron.expert_tensor_parallel_size=$ETP
  actor_rollout_ref.actor.megatron.expert_tensor_parallel_size=$ETP
  +actor_rollout_ref.actor.megatron.override_transformer_config.recompute_method=uniform
  +actor_rollout_ref.actor.megatron.override_transformer_config.recompute_granularity=full
  +actor_rollout_ref.actor.megatron.override_transformer_config.recompute_num_layers=1
  actor_rollout_ref.actor.megatron.context_parallel_size=$CP
  actor_rollout_ref.ref.megatron.param_offload=True actor_rollout_ref.actor.megatron.param_offload=True
  actor_rollout_ref.actor.megatron.optimizer_offload=True actor_rollout_ref.actor.megatron.grad_offload=True
  trainer.device=npu
  +actor_rollout_ref.actor.megatron.override_transformer_config.use_flash_attn=True
  +actor_rollout_ref.actor.megatron.override_transformer_config.use_distributed_optimizer=True
  +actor_rollout_ref.actor.megatron.override_transformer_config.sequence_parallel=True
  +actor_rollout_ref.actor.megatron.override_transformer_config.context_parallel_size=$CP
