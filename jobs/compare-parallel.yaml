# Compare DDP, three FSDP modes, TP2 x DP2 and TP4 on one transformer, and print the table.
#
# On four cards of one node (add --only fsdp_full for one strategy):
#   clusterconsole run compare-parallel.yaml -e 'DATA=~/dataset/pretrain.jsonl'
# On CPU, as four ranks on one node:
#   clusterconsole run compare-parallel.yaml -e HIDDEN_SIZE=64 -e LAYERS=2 -e HEADS=4 -e SEQ_LEN=32 \
#     -e BATCH_SIZE=2 -e DTYPE=float32 -e WORKERS=0 -e COMPILE=0 -e LR=3e-3 -e WARMUP_STEPS=2 \
#     -e MAX_STEPS=20 -e LOG_STEPS=2 -e OMP_NUM_THREADS=1
#
# It runs the nodes' python3. For another, add -e 'ACTIVATE=source ~/venv/bin/activate'.
# Every strategy starts from the same weights and takes the same batches, so it/s and loss compare directly.
launcher: torchrun
nodes: $NODES
per_node: $PER_NODE
workdir: ~/clusterconsole-jobs/compare-parallel
sync: compare-parallel
timeout: $TIMEOUT # of each step
on_timeout: $ON_TIMEOUT
keep_going: true
env:
  ACTIVATE: ""
  NODES: 1
  PER_NODE: 4
  TIMEOUT: 180s
  ON_TIMEOUT: fail # or succeed; either way the step keeps its figures, and the next one runs
  DATA: "" # JSONL with a "text" in each row; without it, generated tokens
  HIDDEN_SIZE: 2048
  LAYERS: 20
  HEADS: 16
  SEQ_LEN: 1024
  BATCH_SIZE: 16 # for each card
  ACCUMULATION_STEPS: 1
  LR: 3e-4
  WARMUP_STEPS: 50
  MAX_STEPS: 100
  DTYPE: bfloat16
  WORKERS: 4
  COMPILE: 1
  LOG_STEPS: 10
  EVAL_STEPS: 0
  SAVE_STEPS: 100000
  SAVE_DIR: out
  PROFILE_STEPS: 0 # write a profiler trace of this many steps to SAVE_DIR
  PEAK_TFLOPS: 0 # of one card, for MFU; 0 looks the card up
setup: eval "$ACTIVATE"
command:
  - train_pretrain.py --hidden_size $HIDDEN_SIZE --num_hidden_layers $LAYERS --num_attention_heads $HEADS
  - --max_seq_len $SEQ_LEN --batch_size $BATCH_SIZE --accumulation_steps $ACCUMULATION_STEPS
  - --learning_rate $LR --warmup_steps $WARMUP_STEPS --max_steps $MAX_STEPS
  - --dtype $DTYPE --num_workers $WORKERS --use_compile $COMPILE --data_path $DATA
  - --eval_interval $EVAL_STEPS --save_interval $SAVE_STEPS --log_interval $LOG_STEPS
  - --save_weight parallel_smoke --save_dir $SAVE_DIR --profile_steps $PROFILE_STEPS --peak_tflops $PEAK_TFLOPS
needs:
  paths: [$DATA]
steps:
  - {name: ddp, args: --parallel_strategy ddp}
  - {name: fsdp_no, args: --parallel_strategy fsdp_no}
  - {name: fsdp_grad_op, args: --parallel_strategy fsdp_grad_op}
  - {name: fsdp_full, args: --parallel_strategy fsdp_full}
  - {name: tp2_dp2, args: --parallel_strategy tp --tp_size 2}
  - {name: tp4_dp1, args: --parallel_strategy tp --tp_size 4}
