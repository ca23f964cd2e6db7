"""Several processes, under the real torchrun."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.algorithms.test_ppo import read_scalars
from tests.helpers import free_port, quick_config, record_expert
from tests.run import rank_scripts
from tests.run.processes import command, torchrun, train_on_two_ranks_and_kill_one
from tests.run.test_run import RUN
from unity_gym_ppo import load_config, train
from unity_gym_ppo.scenes.catalog import settings_file

pytestmark = [pytest.mark.extras, pytest.mark.timeout(150)]


@pytest.mark.long
def test_two_nodes_learn_the_same_as_each_other_and_as_one_process():
    record_expert("cue", "cue.demo", 4)
    port = free_port()
    lines = [
        [sys.executable, *torchrun(port, "--nnodes=2", f"--node-rank={node}"), "-m", rank_scripts.__name__, "scripts"]
        for node in (0, 1)
    ]
    nodes = list(map(subprocess.Popen, lines))
    try:
        assert [node.wait(120) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    first, second = (torch.load(f"rank-{rank}.pt") for rank in (0, 1))
    assert not torch.equal(first.pop("first observation"), second.pop("first observation"))
    for name in first:
        torch.testing.assert_close(_tensors(first[name]), _tensors(second[name]), atol=0, rtol=0, msg=name)
    torch.testing.assert_close(first["halves"], rank_scripts.update_on([0, 1]), atol=1e-5, rtol=0)

    assert (first["learn"][0], len(list(Path("runs").rglob("events*")))) == (2000, 2), "one file for each call"
    (steps, _, lessons, _), (late_steps, late_updates, *_) = (first["one-sided"][name] for name in ("Toy", "Late/Cue"))
    assert (steps, late_steps, late_updates > 0, lessons) == (1000, 400, True, {"level": 1})
    assert len(read_scalars(RUN / "Late%2FCue")[0]["Environment/Cumulative Reward"]) > 0, (
        "the leader logs the others' episodes"
    )


def _tensors(value):
    if isinstance(value, dict | list | tuple):
        return [_tensors(part) for part in (dict(sorted(value.items())).values() if isinstance(value, dict) else value)]
    return 0 if value is None else value


@pytest.mark.long
def test_a_run_finishes_though_a_rank_is_killed_and_one_process_resumes_it():
    config = load_config(settings_file("ball")).as_dict()
    config["behaviors"]["3DBall"].update(max_steps=60_000, checkpoint_interval=10_000)
    output = train_on_two_ranks_and_kill_one(config, "step 24000", "--env", "player:ball", "--seed", 0)
    assert int(re.search(r"Resuming 3DBall at step (\d+)", output)[1]) >= 20_000
    assert output.count("step 60000 ") == 1
    config["behaviors"]["3DBall"]["max_steps"] += 120
    assert train(config, "scene:ball", resume=True).models["3DBall"].num_timesteps == 60_120


@pytest.mark.long
def test_two_nodes_go_on_when_the_leader_dies_before_any_checkpoint_and_again_after_one():
    # Only the leader reads this model, and the other rank has to take on its normalizer.
    train(quick_config(), "scene:cue", run_id="earlier", set={"normalize": True})
    port, config = free_port(), quick_config(max_steps=6000, checkpoint_interval=1000, summary_freq=500)
    dying = """
import os
from unity_gym_ppo.run.hooks.base import HookCallback
def step(self, original=HookCallback._on_step):
    last = [100, 2500, 1e9][int(os.environ["TORCHELASTIC_RESTART_COUNT"])]
    if os.environ["RANK"] == "0" and self.model.num_timesteps > last:
        os._exit(9)
    return original(self)
HookCallback._on_step = step
"""

    def node(index):
        launcher = torchrun(port, "--nnodes=2", f"--node-rank={index}", "--max-restarts=2")
        return command(config, "--env", "player:cue", "--initialize-from", "earlier", setup=dying, launcher=launcher)

    with node(0) as leader, node(1) as other:
        output = leader.stdout.read()
        assert (leader.wait(), other.wait(30)) == (0, 0), output
    assert re.findall(r"Initialized|Resuming|step 6000 ", output) == [
        "Initialized",
        "Initialized",
        "Resuming",
        "step 6000 ",
    ]
    assert int(re.search(r"Resuming Toy at step (\d+)", output)[1]) >= 2000


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"threaded": True}, "threaded cannot be used with several ranks"), ({}, "holds an earlier run")],
)
@pytest.mark.long
def test_a_refusal_stands_when_torchrun_tries_again(changes, reason):
    before = train(quick_config(), "scene:cue").checkpoints["Toy"].read_bytes()
    launcher = torchrun(free_port(), "--nproc-per-node=2", "--max-restarts=1")
    with command(quick_config(max_steps=800, **changes), "--env", "scene:cue", launcher=launcher) as run:
        assert (run.stdout.read().count(reason) >= 2, run.wait()) == (True, 1)
    assert (RUN / "Toy/checkpoint.zip").read_bytes() == before
