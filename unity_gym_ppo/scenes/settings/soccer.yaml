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
      beta: 0.05  # Goals are rare at first. With less, a team may drift away from the ball and never score.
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
