"""Self-attention over lists of entities, whose length varies."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from unity_gym_ppo.networks.layers import dense, swish_layers

WIDTH, _HEADS = 128, 4
_INITIAL_STD = math.sqrt(0.125 / WIDTH)
_PADDING_BELOW = 0.01  # Unity pads with zero rows and sends no count, so a row this short (squared) is padding.


class EntityAttention(nn.Module):
    """Sums up any number of entity lists as [B, WIDTH].

    Args:
        entity_sizes: The values per entity, for each list.
        own_size: The size of the agent's other, encoded sensors, which every entity's embedding also sees. May be 0.
    """

    def __init__(self, entity_sizes: Sequence[int], own_size: int) -> None:
        super().__init__()
        self.own = swish_layers(own_size, WIDTH, 1, _INITIAL_STD) if own_size else None
        context = WIDTH if own_size else 0
        self.embeddings = nn.ModuleList(swish_layers(context + size, WIDTH, 1, _INITIAL_STD) for size in entity_sizes)
        self.query, self.key, self.value, self.out = (dense(WIDTH, WIDTH, std=_INITIAL_STD) for _ in range(4))

    def forward(self, lists: Sequence[Tensor], own: Tensor | None) -> Tensor:
        padding = torch.cat(
            [(entities.square().sum(dim=2) < _PADDING_BELOW).float() for entities in lists], dim=1
        )  # [B, E]
        if self.own is not None:
            context = self.own(own).unsqueeze(1)
            lists = [torch.cat([context.expand(-1, entities.shape[1], -1), entities], dim=2) for entities in lists]
        embedded = torch.cat([embed(entities) for embed, entities in zip(self.embeddings, lists, strict=True)], dim=1)
        embedded = functional.layer_norm(embedded, [WIDTH])  # [B, E, WIDTH]
        mixed = functional.layer_norm(self.out(self._attend(embedded, padding)) + embedded, [WIDTH])
        present = 1 - padding
        return (mixed * present.unsqueeze(2)).sum(dim=1) / (present.sum(dim=1, keepdim=True) + 1e-7)

    def _attend(self, embedded: Tensor, padding: Tensor) -> Tensor:
        count = embedded.shape[1]
        query, key, value = (
            layer(embedded).reshape(-1, count, _HEADS, WIDTH // _HEADS).transpose(1, 2)  # [B, heads, E, head size]
            for layer in (self.query, self.key, self.value)
        )
        padding = padding.reshape(-1, 1, 1, count)
        # ML-Agents scales by the whole width, not by a head's.
        scores = query @ key.transpose(2, 3) * (1 - padding) / math.sqrt(WIDTH) + padding * -1e6
        return (scores.softmax(dim=3) @ value).transpose(1, 2).reshape(-1, count, WIDTH)
