# Test Megatron's tokenizers, data cache and fill-in-the-middle data: four short launches on 8 Ascend NPUs.
#
# On one node with a MindSpeed or Megatron checkout:
#   clusterconsole run megatron-data-tests.yaml -e 'CHECKOUT=~/MindSpeed' -e DATA_PATH=/data/alpaca_text_document
# It cannot train on CPU. To see what it would start, on any machine:
#   clusterconsole run megatron-data-tests.yaml --dry-run
#
# It runs the node's python3. For another, add -e 'ACTIVATE=source ~/venv/bin/activate'.
launcher: torchrun
nodes: $NODES
per_node: $PER_NODE
port: $PORT
workdir: $CHECKOUT
keep_going: true
env:
  ACTIVATE: ""
  NODES: 1
  PER_NODE: 8
  PORT: 6001 # empty: a free one
  CHECKOUT: ~/MindSpeed
  NPU_ENV: test/system_tests/env_npu.sh
  CUDA_DEVICE_MAX_CONNECTIONS: 1
  STREAMS_PER_DEVICE: 32
  TP: 2
  PP: 2
  CP: 2
  TOKENIZER_DIR: /home/dataset/model/llama-2-7b-hf
  DATA_PATH: /home/dataset/llama2/alpaca_text_document
  DATA_CACHE_PATH: ./data_cache
setup: |
  eval "$ACTIVATE"
  streams=$STREAMS_PER_DEVICE
  source "$NPU_ENV"
  export STREAMS_PER_DEVICE=$streams # the job's value wins over NPU_ENV's
needs:
  paths: [$DATA_PATH.bin, $DATA_PATH.idx]

x-model: &model >-
  --transformer-impl transformer_engine --tensor-model-parallel-size $TP --pipeline-model-parallel-size $PP
  --num-layers-per-virtual-pipeline-stage 1 --context-parallel-size $CP --cp-comm-type p2p --use-flash-attn
  --num-layers 4 --hidden-size 8192 --ffn-hidden-size 28672 --num-attention-heads 64
  --max-position-embeddings 32768 --micro-batch-size 1 --global-batch-size 4 --decrease-batch-size-if-needed
  --lr 1.0e-6 --train-iters 1000 --lr-decay-style cosine --untie-embeddings-and-output-weights
  --attention-dropout 0.0 --init-method-std 0.01 --hidden-dropout 0.0 --position-embedding-type rope
  --normalization RMSNorm --swiglu --no-masked-softmax-fusion --attention-softmax-in-fp32 --min-lr 1.0e-7
  --weight-decay 0.1 --clip-grad 1.0 --adam-beta1 0.9 --initial-loss-scale 4096.0 --adam-beta2 0.95 --adam-eps 1e-5
  --disable-bias-linear --group-query-attention --num-query-groups 8 --lr-warmup-fraction 0.01 --bf16 --seed 42
x-training-features: &training-features >-
  --manual-gc --manual-gc-interval 100 --empty-unused-memory-level 1 --no-pin-cpu-params
  --memory-snapshot-path ./memory_snapshot --check-weight-hash-across-dp-replicas-interval 100
  --no-check-for-nan-in-loss-and-grad --check-for-large-grads --check-for-spiky-loss
  --result-rejected-tracker-filename result_rejected_tracker.json --use-mcore-models --disable-gloo-process-groups
  --disable-jit-fuser --dump-param-to-param-group-map ./param_group --hidden-dropout 0.0 --attention-dropout 0.0
  --weight-decay 0.1 --no-weight-decay-cond-type apply_wd_to_qk_layernorm --clip-grad 1.0 --optimizer adam
  --override-opt-param-scheduler --adam-beta1 0.9 --adam-beta2 0.95 --adam-eps 1e-5 --sgd-momentum 0.9
  --use-cpu-initialization --init-method-std 0.01 --embedding-init-method-std 0.014
x-vocabulary: &vocabulary >-
  --vocab-size 32000 --padded-vocab-size 32768 --vocab-extra-ids 100 --make-vocab-size-divisible-by 1
x-llama2: &llama2 --tokenizer-type Llama2Tokenizer --tokenizer-model $TOKENIZER_DIR/tokenizer.model
x-data: &data --train-data-path $DATA_PATH --valid-data-path $DATA_PATH --test-data-path $DATA_PATH --seq-length 4096
x-cache: &cache --data-cache-path $DATA_CACHE_PATH
# Megatron takes the last --exit-interval, so each test ends after 10 iterations.
x-output: &output >-
  --log-throughput --log-interval 1 --save-interval 10000 --eval-interval 10000 --eval-iters 10
  --train-sync-interval 100 --exit-interval 1000 --exit-duration-in-mins 180 --exit-signal-handler
  --exit-signal-handler-for-dataloader --exit-interval 10

command: [pretrain_gpt.py, *model]
steps:
  - name: null-tokenizer
    args:
      - [--tokenizer-type NullTokenizer, *vocabulary, *data]
      - --sample-rate 0.8 --mask-prob 0.15 --short-seq-prob 0.1 --num-workers 4 --num-dataset-builder-threads 2
      - --mid-level-dataset-surplus 0.005 --reset-position-ids --reset-attention-mask --eod-mask-loss
      - [--allow-ambiguous-pad-tokens, *cache, *output]
  - name: llama2-build-cache
    args: [*llama2, *data, *cache, *output]
    needs: &llama2-files {paths: [$TOKENIZER_DIR/tokenizer.model]}
  - name: llama2-load-cache
    args: [*llama2, *data, *cache, --dataloader-fast-cache-load, --dataloader-defer-npy-index-mmap, *output]
    needs: *llama2-files
  - name: huggingface-fim
    args:
      - *training-features
      - [--tokenizer-type HuggingFaceTokenizer --tokenizer-model $TOKENIZER_DIR/ --vocab-file gpt2, *vocabulary]
      - --tokenizer-special-tokens <unk> <s> </s> <mask> <pad> <cls> <sep>
      - --tokenizer-sentencepiece-legacy --trust-remote-code --data-path $DATA_PATH --split 90,5,5 --seq-length 4096
      - --fim-data --fim-rate 0.5 --fim-spm-rate 0.5 --fim-split-sample <|file_separator|> --fim-fragment-rate 0.8
      - --fim-no-prefix def --fim-prefix-token <|fim_prefix|> --fim-middle-token <|fim_middle|>
      - --fim-suffix-token <|fim_suffix|> --fim-pad-token <|fim_pad|> --fim-eod-token <|end_of_text|>
      - *output
    needs: {paths: [$TOKENIZER_DIR]}
