behaviors:
  3DBall:
    trainer_type: ppo
    max_steps: 200000
    time_horizon: 128
    summary_freq: 12000
    hyperparameters:
      batch_size: 128
      buffer_size: 4096
      learning_rate: 3.0e-4
      beta: 0.001
    network_settings:
      normalize: true
