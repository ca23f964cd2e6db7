"""Every kind of network, as sensors and policy arguments."""

from mlagents_envs.base_env import ActionSpec, BehaviorSpec, ObservationType

from tests.networks.test_policy import make_policy
from tests.toy_scenes import entities, image
from unity_gym_ppo.players.spaces import sensor_roles
from unity_gym_ppo.scenes.scene import vector_sensor

HYBRID = ActionSpec(2, (3, 2))
VECTOR, GOAL, CAMERA = vector_sensor(5), vector_sensor(2, goal=True), image((3, 37, 44), "Camera")
LISTS = [entities((4, 3)), entities((6, 2))]
KINDS = {
    **{
        encoder: ([CAMERA, VECTOR, image((1, 36, 36), "Depth")], {"vis_encode_type": encoder, "normalize": True})
        for encoder in ("simple", "nature_cnn", "resnet", "fully_connected")
    },
    "match3": ([image((4, 5, 7), "Board")], {"vis_encode_type": "match3"}),
    "entities": ([LISTS[0], VECTOR, LISTS[1]], {}),
    "entities alone": ([LISTS[0]], {}),
    "goal": ([VECTOR, GOAL], {"normalize": True}),
    "goal in one layer": ([GOAL, VECTOR, GOAL], {"num_layers": 1}),
    "goal as a picture": ([VECTOR, CAMERA._replace(observation_type=ObservationType.GOAL_SIGNAL)], {}),
    "goal unconditioned": ([VECTOR, GOAL], {"goal_conditioning_type": "none"}),
    "memory": ([VECTOR], {"memory_size": 12}),
    "memory and shared critic": ([VECTOR], {"memory_size": 12, "shared_critic": True}),
    "squashed": ([VECTOR], {"conditional_sigma": True, "tanh_squash": True}),
    "everything": ([LISTS[0], CAMERA, GOAL, VECTOR], {"memory_size": 12, "normalize": True, "num_layers": 3}),
}


def spec_of(kind):
    return BehaviorSpec(KINDS[kind][0], HYBRID)


def policy_of(kind):
    sensors, settings = KINDS[kind]
    return make_policy(HYBRID, sensors, hidden_units=16, **sensor_roles(spec_of(kind)), **settings)
