"""Types the tutorial's commands into a shell, in the working folder. A simulated player stands in for Play."""

import re
import subprocess
import sys
from pathlib import Path

page = (Path(__file__).parents[1] / "docs/tutorial.md").read_text(encoding="utf-8")
Path("seeker.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
last_rewards = []
for command in re.findall(r"^unity-gym-ppo .*", page, re.MULTILINE):
    print("$", command, flush=True)
    reward = None
    with subprocess.Popen(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        for line in run.stdout:
            print(line, end="")
            if "Press Play" in line:
                subprocess.run([sys.executable, "-m", "unity_gym_ppo.scenes.player", "seeker"], check=True)
            if found := re.search(r"mean reward (\S+)", line):
                reward = float(found[1])
    assert run.returncode == 0
    last_rewards += [] if reward is None else [reward]
practice, first, hard, easy = last_rewards
assert min(practice, first, hard) > 0.8
assert easy < hard - 0.1
