behaviors:
  Hallway:
    trainer_type: ppo
    max_steps: 30000
    time_horizon: 64
    summary_freq: 2000
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 3.0e-3
      beta: 0.01
    network_settings:
      hidden_units: 32
      num_layers: 1
      memory:
        memory_size: 64
        sequence_length: 12
