# RL Zoo's hyper-parameters for --algo unity_sac. Copy an entry into a file of your own, and pass that as -conf.

# Any other env: ML-Agents' defaults.
default:
  n_timesteps: 500000

unity_gym_ppo/Basic-v0:
  n_timesteps: 6000
  batch_size: 64
  steps_per_update: 4
  learning_rate: 0.003
  tau: 0.02
  init_entcoef: 0.1
  gamma: 0.95
  policy_kwargs: {hidden_units: 32, num_layers: 1}

unity_gym_ppo/Ball-v0:
  n_timesteps: 24000
  batch_size: 128
  steps_per_update: 4
  learning_rate: 0.001
  init_entcoef: 0.5
  policy_kwargs: {normalize: true, hidden_units: 64}

unity_gym_ppo/Forage-v0:
  n_timesteps: 30000
  batch_size: 128
  steps_per_update: 8
  learning_rate: 0.003
  tau: 0.02
  init_entcoef: 0.05
  gamma: 0.95
  policy_kwargs: {hidden_units: 64}

unity_gym_ppo/Hallway-v0:
  n_timesteps: 30000
  batch_size: 256
  steps_per_update: 16
  learning_rate: 0.003
  tau: 0.05
  init_entcoef: 0.05
  policy_kwargs: {hidden_units: 32, num_layers: 1, memory_size: 64, sequence_length: 12}
