"""What the scenes with two teams share."""

from collections.abc import Sequence
from typing import Any

from unity_gym_ppo.scenes.scene import Scene


class TwoSided(Scene):
    """One team of two. Team 0's `simulate` plays the tick for both, so that neither moves first."""

    rival: Any

    def meet(self, scenes: Sequence[Scene]) -> None:
        [self.rival] = [scene for scene in scenes if scene.behavior == self.behavior and scene is not self]

    def tick(self) -> None:
        if self.team == 0:
            self.rival.ticks += 1
            self.ticks += 1
            self.simulate()
