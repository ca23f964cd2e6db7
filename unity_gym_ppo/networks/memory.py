"""An LSTM whose state is one row per agent: the hidden half, then the cell half."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.overrides import wrap_torch_function

from unity_gym_ppo._memory import require_room_for_weights
from unity_gym_ppo.networks.layers import to_device


class Sequences(NamedTuple):
    """How the N rows of a batch form Q sequences that lie end to end."""

    lengths: Tensor  # int64 [Q], on the CPU
    actor_states: Tensor  # [Q, memory size], before each sequence's first row
    critic_states: Tensor


@wrap_torch_function(lambda inputs, state, lstm: (inputs, state))  # So that export sees one step, not its parts.
def lstm_step(inputs: Tensor, state: Tensor, lstm: nn.LSTM) -> tuple[Tensor, Tensor]:
    hidden, cell = torch.lstm_cell(inputs, state.chunk(2, dim=1), *lstm.parameters())
    return hidden, torch.cat([hidden, cell], dim=1)


class Memory(nn.Module):
    def __init__(self, n_in: int, memory_size: int) -> None:
        super().__init__()
        require_room_for_weights(2 * memory_size * (n_in + memory_size // 2), "memory_size")
        self.lstm = nn.LSTM(n_in, memory_size // 2)
        for name, parameter in self.lstm.named_parameters():
            # The gates are input, forget, cell and output. Both biases lean towards not forgetting, as in ML-Agents.
            for index, gate in enumerate(parameter.data.chunk(4)):
                if name.startswith("weight"):
                    nn.init.xavier_uniform_(gate)
                else:
                    gate.fill_(index == 1)

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step for [B, n_in] inputs. Returns [B, memory size / 2] outputs and the next state."""
        return lstm_step(inputs, state, self.lstm)

    def unroll(self, inputs: Tensor, states: Tensor, lengths: Tensor) -> Tensor:
        """The outputs for [N, n_in] rows in sequences. Only the LSTM sees padding, and only up to the longest."""
        if len(inputs) == len(lengths) * int(lengths.max()):  # All are equally long.
            by_time = inputs.unflatten(0, (len(lengths), -1)).transpose(0, 1).contiguous()
            return self.lstm(by_time, _halves(states))[0].transpose(0, 1).flatten(0, 1)
        padded, places = _pad(inputs, lengths)
        return self.lstm(padded, _halves(states))[0].flatten(0, 1).index_select(0, places)

    def unroll_with_states(self, inputs: Tensor, states: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Also gives the state behind each sequence. That takes packing, which is slower to differentiate."""
        padded, places = _pad(inputs, lengths)
        packed, (hidden, cell) = self.lstm(pack_padded_sequence(padded, lengths, enforce_sorted=False), _halves(states))
        return pad_packed_sequence(packed)[0].flatten(0, 1)[places], torch.cat([hidden[0], cell[0]], dim=1)


def _halves(states: Tensor) -> tuple[Tensor, Tensor]:
    hidden, cell = states[None].chunk(2, dim=2)
    return hidden.contiguous(), cell.contiguous()


def _pad(inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Returns [longest, Q, n_in], and each row's place in its first two axes, flattened."""
    count, sequence = len(lengths), torch.repeat_interleave(lengths, output_size=len(inputs))
    time = torch.arange(len(inputs)) - (lengths.cumsum(0) - lengths)[sequence]
    places = to_device(time * count + sequence, inputs.device)
    padded = inputs.new_zeros(int(lengths.max()) * count, inputs.shape[1]).index_copy(0, places, inputs)
    return padded.unflatten(0, (-1, count)), places
