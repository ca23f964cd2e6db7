"""The messages of ML-Agents' protocol 1.5.

They are built at import in a private descriptor pool. Generated code would tie us to one range of protobuf versions,
and would clash with the copy that ``mlagents_envs`` registers in the default pool.

Packed float and bool lists are declared as ``bytes``, which is the same on the wire, so that NumPy reads them without
a Python object per number. Enums are declared as the integers they are.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

SERVICE = "communicator_objects.UnityToExternalProto"
METHOD = "Exchange"
PROTOCOL_VERSION = "1.5.0"

STATUS_OK, STATUS_CLOSING = 200, 400
STEP, RESET, QUIT = 0, 1, 2
UNCOMPRESSED, PNG = 0, 1
LEGACY_CONTINUOUS = 1

CAPABILITIES = (
    "base",
    "concatenated_png_observations",
    "compressed_channel_mapping",
    "hybrid_actions",
    "training_analytics",
    "variable_length_observation",
    "multi_agent_groups",
)

# message -> field number -> "name type", where a type is a scalar, a message, "type[]" or "map:message".
_MESSAGES = {
    "UnityMessage": {1: "header Header", 2: "unity_output UnityOutput", 3: "unity_input UnityInput"},
    "Header": {1: "status int32", 2: "message string"},
    "UnityOutput": {1: "rl_output RLOutput", 2: "rl_initialization_output InitializationOutput"},
    "UnityInput": {1: "rl_input RLInput", 2: "rl_initialization_input InitializationInput"},
    "InitializationOutput": {
        1: "name string",
        2: "communication_version string",
        3: "log_path string",
        5: "brain_parameters BrainParameters[]",
        7: "package_version string",
        8: "capabilities Capabilities",
    },
    "InitializationInput": {
        1: "seed int32",
        2: "communication_version string",
        3: "package_version string",
        4: "capabilities Capabilities",
        5: "num_areas int32",
    },
    "Capabilities": {number: f"{name} bool" for number, name in enumerate(CAPABILITIES, 1)},
    "RLOutput": {2: "agent_infos map:AgentInfos", 3: "side_channel bytes"},
    "RLInput": {1: "agent_actions map:AgentActions", 4: "command int32", 5: "side_channel bytes"},
    "AgentInfos": {1: "value AgentInfo[]"},
    "AgentActions": {1: "value AgentAction[]"},
    "AgentInfo": {
        7: "reward float",
        8: "done bool",
        9: "max_step_reached bool",
        10: "id int32",
        11: "action_mask bytes",
        13: "observations Observation[]",
        14: "group_id int32",
        15: "group_reward float",
    },
    "Observation": {
        1: "shape int32[]",
        2: "compression_type int32",
        3: "compressed_data bytes",
        4: "float_data FloatData",
        5: "compressed_channel_mapping int32[]",
        6: "dimension_properties int32[]",
        7: "observation_type int32",
        8: "name string",
    },
    "FloatData": {1: "data bytes"},
    "AgentAction": {1: "vector_actions_deprecated bytes", 6: "continuous_actions bytes", 7: "discrete_actions int32[]"},
    "BrainParameters": {
        3: "vector_action_size_deprecated int32[]",
        6: "vector_action_space_type_deprecated int32",
        7: "brain_name string",
        8: "is_training bool",
        9: "action_spec ActionSpec",
        1000: "float_order string",  # Ours alone: a recording that this library wrote says "chw".
    },
    "ActionSpec": {
        1: "num_continuous_actions int32",
        2: "num_discrete_actions int32",
        3: "discrete_branch_sizes int32[]",
    },
    "DemonstrationMeta": {
        1: "api_version int32",
        2: "demonstration_name string",
        3: "number_steps int32",
        4: "number_episodes int32",
        5: "mean_reward float",
    },
    "AgentInfoActionPair": {1: "agent_info AgentInfo", 2: "action_info AgentAction"},
}

_PACKAGE = "unity_gym_ppo"
_Field = descriptor_pb2.FieldDescriptorProto


def _add_field(message: descriptor_pb2.DescriptorProto, number: int, name: str, kind: str) -> None:
    if kind.startswith("map:"):
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, 1, "key", "string")
        _add_field(entry, 2, "value", kind.removeprefix("map:"))
        kind = f"{message.name}.{entry.name}[]"
    label = _Field.LABEL_REPEATED if kind.endswith("[]") else _Field.LABEL_OPTIONAL
    field = message.field.add(name=name, number=number, label=label)
    kind = kind.removesuffix("[]")
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".{_PACKAGE}.{kind}"


def _build_pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name=f"{_PACKAGE}.proto", package=_PACKAGE, syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, declaration in fields.items():
            _add_field(message, number, *declaration.split())
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


_pool = _build_pool()
_factory: Any = message_factory
# protobuf 4.22 replaced the factory's method with a function.
_class_of = getattr(_factory, "GetMessageClass", None) or _factory.MessageFactory(_pool).GetPrototype


def _message_class(name: str) -> Any:
    return _class_of(_pool.FindMessageTypeByName(f"{_PACKAGE}.{name}"))


# protobuf 3.20 cannot reach a nested message until its class exists, so all are built.
_classes = {name: _message_class(name) for name in _MESSAGES}
UnityMessage = _classes["UnityMessage"]
BrainParameters = _classes["BrainParameters"]
DemonstrationMeta = _classes["DemonstrationMeta"]
AgentInfoActionPair = _classes["AgentInfoActionPair"]


def parse(message_class: Any, data: bytes) -> Any:
    """The message that ``data`` holds, or a ``DecodeError``."""
    message = message_class()
    # At a stray end tag, protobuf 3.20 only warns and keeps the fields before it.
    if message.MergeFromString(data) != len(data):
        raise DecodeError("a message ends before its bytes do")
    return message
