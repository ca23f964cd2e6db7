# RL Zoo's hyper-parameters for --algo unity_ppo. Copy an entry into a file of your own, and pass that as -conf.

# Any other env: ML-Agents' defaults.
default:
  n_timesteps: 500000
  <<: &linear
    learning_rate_schedule: linear
    clip_range_schedule: linear
    ent_coef_schedule: linear

unity_gym_ppo/Basic-v0:
  <<: *linear
  n_timesteps: 12000
  buffer_size: 512
  batch_size: 64
  time_horizon: 16
  learning_rate: 0.003
  ent_coef: 0.02
  gamma: 0.95
  policy_kwargs: {hidden_units: 32, num_layers: 1}

unity_gym_ppo/Ball-v0:
  <<: *linear
  n_timesteps: 200000
  buffer_size: 4096
  batch_size: 128
  time_horizon: 128
  learning_rate: 0.0003
  ent_coef: 0.001
  policy_kwargs: {normalize: true}

unity_gym_ppo/Forage-v0:
  <<: *linear
  n_timesteps: 50000
  buffer_size: 1024
  batch_size: 128
  time_horizon: 32
  learning_rate: 0.003
  ent_coef: 0.01
  gamma: 0.95
  policy_kwargs: {hidden_units: 64}

unity_gym_ppo/GridWorld-v0:
  <<: *linear
  n_timesteps: 160000
  buffer_size: 512
  batch_size: 64
  time_horizon: 16
  learning_rate: 0.001
  ent_coef: 0.02
  gamma: 0.9
  policy_kwargs: {hidden_units: 64, num_layers: 1, shared_critic: true}

unity_gym_ppo/Hallway-v0:
  <<: *linear
  n_timesteps: 30000
  buffer_size: 1024
  batch_size: 256
  time_horizon: 64
  learning_rate: 0.003
  ent_coef: 0.01
  policy_kwargs: {hidden_units: 32, num_layers: 1, memory_size: 64, sequence_length: 12}

unity_gym_ppo/Maze-v0:
  <<: *linear
  n_timesteps: 200000
  buffer_size: 1024
  batch_size: 128
  time_horizon: 128
  learning_rate: 0.003
  ent_coef: 0.05
  policy_kwargs: {hidden_units: 64}
  reward_signals:
    extrinsic: {}
    curiosity: {gamma: 0.95, strength: 0.1, learning_rate: 0.001, network_settings: {hidden_units: 64, num_layers: 1}}

unity_gym_ppo/Seeker-v0:
  n_timesteps: 30000
  preset: auto
  policy_kwargs: {hidden_units: 64}

unity_gym_ppo/Sorter-v0:
  <<: *linear
  n_timesteps: 50000
  buffer_size: 1024
  batch_size: 128
  time_horizon: 16
  learning_rate: 0.001
  ent_coef: 0.005
  gamma: 0.8
  policy_kwargs: {hidden_units: 64, num_layers: 1, shared_critic: true}

CartPole-v1:
  n_envs: 8
  n_timesteps: 100000
  buffer_size: 1024
  batch_size: 128
  n_epochs: 10
  learning_rate: 0.001
  learning_rate_schedule: linear
  ent_coef: 0.0
  gamma: 0.98
  gae_lambda: 0.9
  policy_kwargs: {hidden_units: 64}

Pendulum-v1:
  n_envs: 4
  n_timesteps: 100000
  buffer_size: 1024
  batch_size: 64
  n_epochs: 10
  time_horizon: 200
  learning_rate: 0.002
  learning_rate_schedule: linear
  ent_coef: 0.0
  gamma: 0.95
  gae_lambda: 0.9
  policy_kwargs: {normalize: true, hidden_units: 64}

Acrobot-v1:
  n_envs: 16
  n_timesteps: 1000000
  # Values have far to fall at first. Unless rewards are scaled, the policy learns to hang still before it finds the goal.
  normalize: {norm_obs: false, norm_reward: true}
  buffer_size: 4096
  batch_size: 64
  n_epochs: 4
  time_horizon: 256
  learning_rate: 0.001
  learning_rate_schedule: linear
  ent_coef: 0.0
  gae_lambda: 0.94
  policy_kwargs: {normalize: true, hidden_units: 64}
