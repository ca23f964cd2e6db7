behaviors:
  Soccer:
    trainer_type: poca
    max_steps: 120000
    time_horizon: 64
    summary_freq: 10000
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 3.0e-3
    network_settings:
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.95
    self_play:
      save_steps: 10000
      team_change: 40000
      swap_steps: 2000
      window: 15
