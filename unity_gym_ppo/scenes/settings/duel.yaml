behaviors:
  Duel:
    trainer_type: ppo
    max_steps: 60000
    time_horizon: 64
    summary_freq: 10000
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 3.0e-3
    network_settings:
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.9
    self_play:
      save_steps: 5000
      team_change: 20000
      swap_steps: 1000
      window: 15
