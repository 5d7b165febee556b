"""A decoder-only transformer over bytes."""

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 256


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.head_width = width // heads
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(4 * width, width, bias=False)

    def forward(self, stream: Tensor) -> Tensor:
        normed = self.attention_norm(stream)
        # The number of heads is left open, since tensor parallelism gives each rank only some of them.
        query, key, value = (
            project(normed).unflatten(-1, (-1, self.head_width)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        stream = stream + self.mix(attended.transpose(1, 2).flatten(2))
        return stream + self.down(functional.gelu(self.up(self.feed_norm(stream))))


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, heads: int, seq_len: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, width), nn.Embedding(seq_len, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, VOCABULARY, bias=False)
        weights = sum(module.weight.numel() for module in self.modules() if isinstance(module, nn.Linear))
        self.flops_per_token = 6 * weights + 12 * layers * width * seq_len  # forward and backward

    def forward(self, batch: Tensor) -> Tensor:
        """The loss of predicting each token of `batch` from those before it."""
        inputs, targets = batch[:, :-1], batch[:, 1:]
        stream = self.tokens(inputs) + self.positions(torch.arange(inputs.size(1), device=inputs.device))
        for block in self.blocks:
            stream = block(stream)
        logits = self.head(self.norm(stream))
        return functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten())
