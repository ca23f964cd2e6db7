behaviors:
  GridWorld:
    trainer_type: ppo
    max_steps: 160000
    time_horizon: 16
    summary_freq: 5000
    hyperparameters:
      batch_size: 64
      buffer_size: 512
      learning_rate: 1.0e-3
      beta: 0.02
      shared_critic: true
    network_settings:
      hidden_units: 64
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.9
