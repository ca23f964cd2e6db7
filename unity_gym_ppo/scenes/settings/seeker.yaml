behaviors:
  Seeker:
    trainer_type: ppo
    preset: auto
    max_steps: 30000
    summary_freq: 3000
    network_settings:
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.99
