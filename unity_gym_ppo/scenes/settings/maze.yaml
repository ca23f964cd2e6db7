behaviors:
  Maze:
    trainer_type: ppo
    max_steps: 200000
    time_horizon: 128
    summary_freq: 10000
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 3.0e-3
      beta: 0.05
    network_settings:
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.99
      curiosity:
        gamma: 0.95
        strength: 0.1
        learning_rate: 1.0e-3
        network_settings:
          hidden_units: 64
          num_layers: 1
