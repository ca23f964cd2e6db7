"""OpenSpiel's games for two as simulated scenes, and exact measures of a bot in them.

A player sees OpenSpiel's own tensor, and is paid its return when the game is over.
"""

import functools

import numpy as np
import onnx
import pyspiel
from mlagents_envs.base_env import ActionSpec, BehaviorSpec

from unity_gym_ppo.export.onnx_policy import open_session
from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.scenes.scene import vector_sensor
from unity_gym_ppo.scenes.two_sided import TwoSided

GAMES = {
    "kuhn": "kuhn_poker",
    "goofspiel": "turn_based_simultaneous_game(game=goofspiel(num_cards=4,imp_info=True,points_order=descending))",
    "tictactoe": "tic_tac_toe",
    "leduc": "leduc_poker",
    "liarsdice": "liars_dice",
    "connect4": "connect_four(rows=5,columns=6)",
}


def has_hidden_moves(name):
    return pyspiel.load_game(GAMES[name]).get_type().information != pyspiel.GameType.Information.PERFECT_INFORMATION


def _seeing(name):
    return pyspiel.State.information_state_tensor if has_hidden_moves(name) else pyspiel.State.observation_tensor


class Seat(TwoSided):
    """One of the two players at each table. Team 0 keeps the tables of both."""

    behavior, default_agents = "Spiel", 16

    def build(self):
        self.tables = [None] * self.n_agents

    def meet(self, scenes):
        super().meet(scenes)
        if self.team:
            self.tables = self.rival.tables

    def begin_episode(self, seats):
        for seat in seats if self.team == 0 else ():
            self.tables[seat] = self._dealt(self.game.new_initial_state())

    def _dealt(self, state):
        while state.is_chance_node():
            outcomes, chances = zip(*state.chance_outcomes(), strict=True)
            state.apply_action(outcomes[min(np.searchsorted(np.cumsum(chances), self.rng.random()), len(outcomes) - 1)])
        return state

    def asking(self, tick):
        return np.flatnonzero([table.current_player() == self.team for table in self.tables])

    def observe(self, seats):
        return [np.array([self.see(self.tables[seat], self.team) for seat in seats], np.float32)]

    def allowed(self, seats):
        return np.array([self.tables[seat].legal_actions_mask(self.team) for seat in seats], bool)

    def simulate(self):
        for side in (self, self.rival):
            for seat in side.waiting:
                self.tables[seat].apply_action(side.discrete[seat, 0])
                self._dealt(self.tables[seat])
        over = np.flatnonzero([table.is_terminal() for table in self.tables])
        for side in (self.rival, self):  # The rival's report must see a table before this team deals anew.
            side.rewards[over] += [self.tables[seat].player_return(side.team) for seat in over]
            side.end_episode(over)


def _seats(name):
    game, see = pyspiel.load_game(GAMES[name]), _seeing(name)
    size = game.information_state_tensor_size() if has_hidden_moves(name) else game.observation_tensor_size()
    spec = BehaviorSpec([vector_sensor(size)], ActionSpec(0, (game.num_distinct_actions(),)))
    fields = {"game": game, "see": staticmethod(see), "spec": spec}
    return tuple(type("Seat", (Seat,), {**fields, "team": team}) for team in (0, 1))


for _name in GAMES:
    globals()[_name], catalog.SCENES[f"spiel-{_name}"] = _seats(_name), f"{__name__}:{_name}"


@functools.cache
def positions(name):
    """All that a player can be asked: OpenSpiel's [N] names for them, [N, size] observations and [N, actions] masks."""
    found, waiting, see = {}, [pyspiel.load_game(GAMES[name]).new_initial_state()], _seeing(name)
    key_of, is_hidden = (pyspiel.State.information_state_string, True) if has_hidden_moves(name) else (str, False)
    while waiting:
        if not (state := waiting.pop()).is_chance_node() and not state.is_terminal():
            if (key := key_of(state)) not in found:
                found[key] = see(state), state.legal_actions_mask()
            elif not is_hidden:  # The same board has been reached by other moves.
                continue
        waiting += map(state.child, state.legal_actions())
    observations, masks = zip(*found.values(), strict=True)
    return list(found), np.array(observations, np.float32), np.array(masks, np.float32)


def chances_of(path, name):
    """[N, actions]: what an exported bot of either trainer samples from in each of the `positions`."""
    model, (_, observations, masks) = onnx.load(path), positions(name)
    [logits] = [node.input[0] for node in model.graph.node if node.op_type == "Multinomial"]
    model.graph.output.append(onnx.ValueInfoProto(name=logits))
    [values] = open_session(model).run([logits], {"obs_0": observations, "action_masks": masks})
    weights = np.exp(values.astype(float) - values.max(axis=1, keepdims=True)) * masks
    return weights / weights.sum(axis=1, keepdims=True)


def exploitability(chances, name):
    """What a best response earns in a game, averaged over the seats."""
    keys, _, masks = positions(name)
    policy = {
        key: [(action, own[action]) for action in np.flatnonzero(mask)]
        for key, own, mask in zip(keys, chances, masks, strict=True)
    }
    return pyspiel.exploitability(pyspiel.load_game(GAMES[name]), policy)


def losses_to_perfect_play(chances, name):
    """By seat, the share of games that the likeliest moves lose to a player who picks among the best at random."""
    moves, values, losses = dict(zip(positions(name)[0], chances.argmax(axis=1), strict=True)), {}, {}

    def value(state):
        if (key := str(state)) not in values:
            best, children = (max, min)[state.current_player() == 1], map(state.child, state.legal_actions())
            values[key] = state.player_return(0) if state.is_terminal() else best(map(value, children))
        return values[key]

    def loss(state, seat):
        if state.is_terminal():
            return float(state.player_return(seat) < 0)
        if state.current_player() == seat:
            return loss(state.child(moves[str(state)]), seat)
        if (key := (str(state), seat)) not in losses:
            best = [one for one in map(state.child, state.legal_actions()) if value(one) == value(state)]
            losses[key] = float(np.mean([loss(one, seat) for one in best]))
        return losses[key]

    return [loss(pyspiel.load_game(GAMES[name]).new_initial_state(), seat) for seat in (0, 1)]
