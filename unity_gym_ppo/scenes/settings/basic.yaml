behaviors:
  Basic:
    trainer_type: ppo
    max_steps: 12000
    time_horizon: 16
    summary_freq: 2000
    hyperparameters:
      batch_size: 64
      buffer_size: 512
      learning_rate: 3.0e-3
      beta: 0.02
    network_settings:
      hidden_units: 32
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.95
