"""The ``unity-gym-ppo`` command. Heavy imports wait until the arguments have been checked."""
