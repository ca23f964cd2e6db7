"""Starting from a model whose game or network has changed."""

import numpy as np
import pytest
import torch
from mlagents_envs.base_env import ActionSpec, BehaviorSpec

from tests.helpers import quick_config, quick_model, weights
from tests.toy_scenes import Toy, entities, image
from unity_gym_ppo import UnityPOCA, UnityPPO, UnitySAC, UnityVecEnv, train
from unity_gym_ppo.scenes import catalog
from unity_gym_ppo.scenes.scene import vector_sensor as vector

CAMERA, GOAL, THINGS = image((3, 20, 20), "Camera"), vector(2, "Goal", goal=True), entities((4, 3))
SENSORS, ACTIONS = [CAMERA, THINGS, vector(3)], ActionSpec(2, (3, 2))


@pytest.fixture
def game(monkeypatch):
    def register(sensors, actions=ACTIONS):
        scene = type("Changed", (Toy,), {"spec": BehaviorSpec(sensors, actions), "max_step": 5})
        monkeypatch.setattr(catalog, name := f"changed{len(catalog.SCENES)}", scene, raising=False)
        monkeypatch.setitem(catalog.SCENES, name, f"{catalog.__name__}:{name}")
        return f"scene:{name}"

    return register


def model_of(source, model_class=UnityPPO, seed=0, **network):
    """With weights and statistics that are nothing like a new model's."""
    network = {"hidden_units": 8, "normalize": True, **network}
    model = model_class("MultiInputPolicy", UnityVecEnv(source), buffer_size=200, seed=seed, policy_kwargs=network)
    generator = torch.Generator().manual_seed(seed)
    for weight in (one for group in model.policy.optimizer.param_groups for one in group["params"]) if not seed else ():
        weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    if not seed:
        model.policy.inputs.update_statistics({key: 2 + 3 * one for key, one in draw(model).items()}, slice(None))
    return model


def draw(model):
    generator = torch.Generator().manual_seed(1)
    return {key: torch.rand(6, *shape, generator=generator) for key, shape in model.policy.inputs.shapes.items()}


def outputs(model, observations):
    """After two steps, so that any memory has been used."""
    policy = model.policy
    with torch.no_grad():
        distribution, _ = policy.run_actor(observations, policy.run_actor(observations, None)[1])
        return distribution, policy.predict_values(observations)


STACK = "StackingSensor_size{}_VectorSensor_size{}".format
# The earlier sensors, the later ones, and for each later one the earlier's place and where its values now are.
SENSOR_CHANGES = {
    "observation": (SENSORS, [CAMERA, THINGS, vector(5)], {0: 0, 1: 1, 2: (2, [0, 1, 2])}),
    "sensor sorted first": (SENSORS, [vector(3, "A"), *SENSORS], {1: 0, 2: 1, 3: 2}),
    "second camera": (SENSORS, [image((3, 20, 20), "Back"), *SENSORS], {1: 0, 2: 1, 3: 2}),
    "order": ([vector(3, "A"), vector(3, "B")], [vector(3, "B"), vector(3, "A")], {0: 1, 1: 0}),
    "first entities": ([vector(3)], [THINGS, vector(3)], {1: 0}),
    "first vector": ([THINGS], [THINGS, vector(3)], {0: 0}),
    "wider entities": (SENSORS, [CAMERA, entities((4, 5)), vector(3)], {0: 0, 1: (1, [0, 1, 2]), 2: 2}),
    "first goal": ([vector(3)], [GOAL, vector(3)], {1: 0}),
    "wider goal": ([GOAL, vector(3)], [vector(3, "Goal", goal=True), vector(4)], {0: (0, [0, 1]), 1: (1, [0, 1, 2])}),
    "stacked": ([vector(4, STACK(2, 2))], [vector(9, STACK(3, 3))], {0: (0, [3, 4, 6, 7])}),
    "first stacked": ([vector(2)], [vector(4, STACK(2, 2))], {0: (0, [2, 3])}),
}


@pytest.mark.parametrize("change", SENSOR_CHANGES)
@pytest.mark.parametrize(
    ("model_class", "network"),
    [
        (UnityPPO, {"num_layers": 1, "shared_critic": True}),
        (UnityPOCA, {}),
        (UnitySAC, {"memory_size": 8, "sequence_length": 4}),
    ],
)
def test_with_other_sensors_it_acts_and_judges_as_before(game, change, model_class, network):
    before, after, places = SENSOR_CHANGES[change]
    old, new = model_of(game(before), model_class, **network), model_of(game(after), model_class, 1, **network)
    seen, more = draw(old), {key: 1 - values for key, values in draw(new).items()}
    for place, origin in places.items():
        earlier, columns = origin if isinstance(origin, tuple) else (origin, slice(None))
        more[f"obs_{place}"][..., columns] = seen[f"obs_{earlier}"]
    (was, valued), (does, values) = outputs(old, seen), outputs(new.initialize_from(old), more)
    torch.testing.assert_close((does.mean, does.branches, values), (was.mean, was.branches, valued))
    if model_class is UnitySAC:
        q_before, q_after = (
            one.critics.q2_body(one.policy.inputs(given), was.mean) for one, given in ((old, seen), (new, more))
        )
        torch.testing.assert_close(q_after, q_before)


@pytest.mark.parametrize("model_class", [UnityPPO, UnityPOCA, UnitySAC])
def test_new_actions_are_rare_but_possible_and_wider_layers_keep_the_function(game, model_class, capsys):
    old = model_of(game(SENSORS), model_class, memory_size=8, sequence_length=4)
    wider = {"net_arch": [12, 20], "memory_size": 12, "sequence_length": 4}
    new = model_of(game(SENSORS, ActionSpec(3, (5, 2, 4))), model_class, 1, **wider).initialize_from(old)
    (was, valued), (does, values) = outputs(old, draw(old)), outputs(new, draw(old))
    torch.testing.assert_close((does.mean[:, :2], does.std[:, :2], values), (was.mean, was.std, valued))
    torch.testing.assert_close([does.branches[0][:, :3].log_softmax(1), does.branches[1]], was.branches)
    assert (does.mean[:, 2].abs().max(), does.std[:, 2].max()) == (0, pytest.approx(0.3))
    for added in (does.branches[0][:, 3:], does.branches[2][:, 1:]):
        assert 0.005 < added.exp().sum(1).min() <= added.exp().sum(1).max() < 0.05
    said = capsys.readouterr().out
    assert all(part in said for part in ("had 3 choices and has 5", "Branch 2 is new", "does not change how it acts"))


def test_a_smaller_game_and_network_keep_what_is_left(game, capsys):
    old = model_of(game([vector(4), vector(2, "Gone")], ActionSpec(2, (3, 2))), normalize=False)
    new = model_of(game([vector(3)], ActionSpec(1, (2,))), seed=1, normalize=False).initialize_from(old)
    seen = {"obs_0": draw(old)["obs_0"] * torch.tensor([1, 1, 1, 0]), "obs_1": torch.zeros(6, 2)}
    was, does = outputs(old, seen)[0], outputs(new, {"obs_0": seen["obs_0"][:, :3]})[0]
    torch.testing.assert_close((does.mean, does.branches[0]), (was.mean[:, :1], was.branches[0][:, :2].log_softmax(1)))
    assert "obs_1 ('Gone') is gone" in capsys.readouterr().out
    for network in ({"hidden_units": 4}, {"num_layers": 3}, {"num_layers": 1}):
        model_of(game([vector(3)]), seed=1, normalize=False, **network).initialize_from(old)
        assert "will play worse at first" in capsys.readouterr().out


@pytest.mark.extras
def test_any_pair_of_networks_gives_one_that_trains(game):
    rng = np.random.default_rng(0)
    pool = [
        CAMERA,
        image((1, 22, 20), "Camera"),
        THINGS,
        entities((2, 2), "B"),
        GOAL,
        vector(3),
        vector(4, STACK(2, 2)),
    ]

    def some_model(seed):
        sensors = [pool[place] for place in sorted(rng.choice(len(pool), rng.integers(1, 4), replace=False))]
        actions = [ActionSpec(1, ()), ActionSpec(0, (2,)), ACTIONS][rng.integers(3)]
        network = {"hidden_units": 4 * int(rng.integers(1, 3)), "num_layers": int(rng.integers(1, 4))}
        network |= {"memory_size": [None, 4, 8][rng.integers(3)], "sequence_length": 4}
        return model_of(game(sensors, actions), [UnityPPO, UnityPOCA, UnitySAC][rng.integers(3)], seed, **network)

    for _ in range(60):
        new = some_model(1).initialize_from(some_model(0))
        for _ in range(2):  # New actions start with zero weights, which pass no gradient back until they have moved.
            distribution, values = new.policy.run_actor_and_critic(draw(new))
            (distribution.log_prob(distribution.sample().detach()).sum() + values.sum()).backward()
            torch.optim.SGD(new.policy.action_head.parameters(), lr=1e-3).step()
        assert weights(new).isfinite().all()
        assert any(weight.grad is not None and weight.grad.any() for weight in new.policy.actor_body.parameters())


@pytest.mark.parametrize("name", ["old", "results/old", "results/old/Toy", "results/old/Toy/checkpoint.zip"])
def test_a_run_takes_an_id_a_folder_or_a_file(game, name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    old = train(quick_config(max_steps=100), game([vector(3)]), run_id="old").models["Toy"]
    with pytest.warns(UserWarning, match="no update"):
        new = train(quick_config(max_steps=1), game([vector(4)]), initialize_from=name).models["Toy"]
    assert new.policy.actor_body.layers[0].weight.equal(
        torch.nn.functional.pad(old.policy.actor_body.layers[0].weight, (0, 1))
    )
    assert "had 3 values and has 4. Assumed: the new ones come last" in capsys.readouterr().out
    if name != "old":
        assert weights(quick_model(UnityVecEnv(game([vector(4)]))).initialize_from(name)).equal(weights(new))
        with pytest.raises(ValueError, match="from itself"):
            train(quick_config(), game([vector(3)]), run_id="old", initialize_from=name, force=True)


def test_a_real_checkpoint_of_mlagents_grows(game, samples, capsys):
    old = UnityPPO.from_mlagents(samples / "runs/turtle-long/Turtle/Turtle-1000032.pt")
    [(size,)], (_, branches) = old.policy.inputs.shapes.values(), old.policy.action_spec
    network = {key: getattr(old.policy.settings, key) for key in ("hidden_units", "num_layers", "normalize")}
    new = model_of(game([vector(size + 1)], ActionSpec(1, branches)), seed=1, **network)
    more = draw(new.initialize_from(samples / "runs/turtle-long/Turtle/Turtle-1000032.pt"))
    torch.testing.assert_close(
        outputs(new, more)[0].branches, outputs(old, {"obs_0": more["obs_0"][:, :-1]})[0].branches
    )
    assert "Assumed by shape and order" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ([vector(3, "Health")], [vector(3, "Wind")], "Assumed by shape and order"),
        ([THINGS], [THINGS, entities((2, 5))._replace(name="More")], "may distract"),
        ([vector(3, "VectorSensor_size3")], [vector(6, STACK(2, 3))], "stacked 1 frames and stacks 2"),
    ],
)
def test_it_says_what_it_has_assumed_of_a_sensor(game, before, after, message, capsys, tmp_path):
    model_of(game(before)).save(tmp_path / "earlier")
    model_of(game(after), seed=1).initialize_from(tmp_path / "earlier.zip")
    assert message in capsys.readouterr().out
