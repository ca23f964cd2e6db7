"""Reports into protobuf messages, laid out as a given version of Unity's package writes them."""

from typing import Any

import numpy as np

from unity_gym_ppo.scenes.scene import Scene
from unity_gym_ppo.unity import schema
from unity_gym_ppo.unity.codec import declare_actions, declare_sensor
from unity_gym_ppo.unity.layout import float_order_of_package
from unity_gym_ppo.unity.png import encode_png
from unity_gym_ppo.unity.reports import Reports


class BehaviorWriter:
    def __init__(self, name: str, scene: Scene, package_version: str) -> None:
        self._name, self._scene = name, scene
        self._floats_channel_last = float_order_of_package(package_version) == "hwc"
        # Every agent repeats its sensors' descriptions, so each starts as a copy of this one.
        self._template = schema.AgentInfoActionPair().agent_info
        for sensor in scene.spec.observation_specs:
            declared = declare_sensor(self._template, sensor, channel_last=package_version.startswith("2."))
            declared.compression_type = schema.PNG if sensor.name in scene.compressed else schema.UNCOMPRESSED

    def write_parameters(self, output: Any) -> None:
        action_spec = declare_actions(self._scene.spec.action_spec)
        output.rl_initialization_output.brain_parameters.add(
            brain_name=self._name, is_training=True, action_spec=action_spec
        )

    def write_reports(self, reports: Reports, output: Any) -> None:
        target = output.rl_output.agent_infos[self._name].value
        infos = [target.add() for _ in range(len(reports))]
        for info, agent, reward in zip(infos, reports.agents.tolist(), reports.rewards.tolist(), strict=True):
            info.CopyFrom(self._template)
            info.id, info.reward = agent, reward
        for row in range(reports.n_ended):
            infos[row].done, infos[row].max_step_reached = True, bool(reports.interrupted[row])
        for row in reports.group_ids.nonzero()[0].tolist():
            infos[row].group_id, infos[row].group_reward = (
                int(reports.group_ids[row]),
                float(reports.group_rewards[row]),
            )
        for row in np.flatnonzero(~reports.masks.all(axis=1)).tolist():
            infos[row].action_mask = (~reports.masks[row]).tobytes()
        for index, values in enumerate(reports.observations):
            self._write_sensor(values, [info.observations[index] for info in infos])

    def _write_sensor(self, values: np.ndarray, observations: list[Any]) -> None:
        if observations[0].compression_type == schema.PNG:
            for observation, image in zip(observations, values, strict=True):
                observation.compressed_data, mapping = encode_png(image)
                observation.compressed_channel_mapping.extend(mapping)
            return
        if values.ndim == 4 and self._floats_channel_last:
            values = values.transpose(0, 2, 3, 1)
        for observation, row in zip(observations, values.astype("<f4", copy=False), strict=True):
            observation.float_data.data = row.tobytes()
