behaviors:
  Forager:
    trainer_type: ppo
    max_steps: 50000
    time_horizon: 32
    summary_freq: 10000
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 3.0e-3
      beta: 0.01
    network_settings:
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.95
