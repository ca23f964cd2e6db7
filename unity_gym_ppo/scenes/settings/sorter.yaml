behaviors:
  Sorter:
    trainer_type: ppo
    max_steps: 50000
    time_horizon: 16
    summary_freq: 5000
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      learning_rate: 1.0e-3
      shared_critic: true
    network_settings:
      hidden_units: 64
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.8
