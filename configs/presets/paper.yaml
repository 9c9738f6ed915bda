# Each agent with the settings of the paper or write-up that it comes from.
rules:
  # PlaNet's published sizes.
  - when: {agent: [planet_sac, planet_cem]}
    set:
      agent:
        batch: 50
        length: 50
        replay.steps_per_update: 10  # 100 updates per 1,000-step episode
        exploration: {start: 0.3, end: 0.3}
        adam: {learning_rate: 1e-3, epsilon: 1e-4, max_gradient_norm: 1000}
        model:
          activation: relu
          layer_norm: false
          normalise: false
          encoder:
            state: [200, 200]
            image: [[32, 4, 2], [64, 4, 2], [128, 4, 2], [256, 4, 2]]
            keypoints: 0
            image_bits: 5
            image_shrink: 1
          decoder:
            state: [200, 200]
            image: [[1024, 5, 2], [128, 5, 2], [64, 6, 2], [32, 6, 2]]
            image_hidden: []
          rssm: {deterministic: 200, stochastic: 30, hidden: 200}
          heads: [200, 200]
          free_nats: 3
          weights: {image: 1, state: 1, reward: 1, continuation: 1, prior: 1, posterior: 1}
  - when: {agent: planet_cem}
    set:
      agent.planner: {horizon: 12, candidates: 1000, elites: 100, iterations: 10, warm_start: 0}
  - when: {env: "dmc:cartpole-*"}
    set: {env.action_repeat: 8}

  # The SAC head of the fork that replaced PlaNet's planner.
  - when: {agent: [planet_sac, sac]}
    set:
      agent.sac:
        layers: [500, 400, 300]
        activation: relu
        layer_norm: false
        learning_rate: 1e-3
        discount: 0.99
        n_step: 1
        polyak: 0.995
        average: 0
        twins: min
        batch: 256
        temperature: {initial: 0.2, tune: false}
  - when: {agent: planet_sac}
    set:
      agent:
        warm_up: 3
        sac_updates: 1
        sac.batch: 2300  # as many as a model batch holds
        pooled_batches: 1
        imagination.steps: 0
        exploration.mode: noise

  - when: {agent: [sac, dqn, reinforce, a3c]}
    set: {agent: {activation: relu, layer_norm: false, normalise: false}}
  - when: {agent: [sac, dqn]}
    set: {agent.shift: 0}
  - when: {agent: [dqn, reinforce, a3c]}
    set: {agent.adam: {learning_rate: 1e-3, decay_steps: null}}
  - when: {agent: dqn}
    set:
      precision: fp32
      agent:
        layers: [150, 100]
        duelling: false
        double: false
        n_step: 1
        discount: 0.9
        batch: 200
        gradient_steps: 1
        target_every: 500
        replay: {capacity: 1000, random_steps: 200, steps_per_update: 1}
        epsilon: {start: 1, end: 0.1}
  # About the write-up's 5,000 episodes, over nine tenths of which epsilon falls.
  - when: {agent: dqn, env: "gridworld:*"}
    set: {steps: 45_000, agent.epsilon.steps: 43/45 of steps}
  - when: {agent: reinforce}
    set: {agent: {layers: [150], baseline: false}}
  - when: {agent: a3c}
    set: {env.count: 1, agent: {workers: 3, rollout: 100, entropy: 0.001}}
