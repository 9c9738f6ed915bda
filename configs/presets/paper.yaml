# PlaNet's published sizes, with the SAC head of the fork that replaced its planner.
rules:
  - when: {agent: planet_sac}
    set:
      agent:
        batch: 50
        length: 50
        warm_up: 3
        sac_updates: 1
        pooled_batches: 1
        imagination.steps: 0
        replay.steps_per_update: 10  # 100 updates per 1,000-step episode
        exploration: {mode: noise, start: 0.3, end: 0.3}
        adam: {learning_rate: 1e-3, epsilon: 1e-4, max_gradient_norm: 1000}
        model:
          activation: relu
          layer_norm: false
          normalise: false
          encoder:
            state: [200, 200]
            image: [[32, 4, 2], [64, 4, 2], [128, 4, 2], [256, 4, 2]]
            image_bits: 5
          decoder:
            state: [200, 200]
            image: [[1024, 5, 2], [128, 5, 2], [64, 6, 2], [32, 6, 2]]
            image_hidden: []
          rssm: {deterministic: 200, stochastic: 30, hidden: 200}
          heads: [200, 200]
          free_nats: 3
          weights: {image: 1, state: 1, reward: 1, continuation: 1, prior: 1, posterior: 1}
        sac:
          layers: [500, 400, 300]
          batch: 2300  # as many as a model batch holds
          activation: relu
          layer_norm: false
          learning_rate: 1e-3
          discount: 0.99
          n_step: 1
          polyak: 0.995
          temperature: {initial: 0.2, tune: false}
  - when: {env: "dmc:cartpole-*"}
    set: {env.action_repeat: 8}
