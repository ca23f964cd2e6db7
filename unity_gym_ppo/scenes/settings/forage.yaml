behaviors:
  Forager:
    trainer_type: ppo
    max_steps: 60000
    time_horizon: 32
    summary_freq: 10000
    hyperparameters:
      batch_size: 128
      buffer_size: 2048
      learning_rate: 2.0e-3
    network_settings:
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.95
