behaviors:
  Sacrifice:
    trainer_type: poca
    max_steps: 40000
    time_horizon: 32
    summary_freq: 4000
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 3.0e-3
    network_settings:
      hidden_units: 32
    reward_signals:
      extrinsic:
        gamma: 0.95
