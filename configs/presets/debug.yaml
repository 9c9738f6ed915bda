# Tiny and eager, for trying a change in seconds. It is not meant to learn.
rules:
  - set:
      steps: 400
      compile: false
      threads: 1
      eval: {every: 200, episodes: 1}
      log.every: 100
      env.count: 1
  - when: {env: "dmc:*"}
    set: {env.time_limit: 100}
  - when: {agent: [planet_sac, planet_cem, sac, dqn]}
    set: {agent.replay: {random_steps: 100, steps_per_update: 20}}
  - when: {agent: [planet_sac, planet_cem]}
    set:
      agent:
        batch: 4
        length: 6
        model:
          encoder: {state: [16], image: [[8, 4, 4]], keypoints: 4}
          decoder: {state: [16], image_hidden: [16], blobs: 4}
          rssm: {deterministic: 16, stochastic: 4, hidden: 16}
          heads: [16]
  - when: {agent: [planet_sac, sac]}
    set: {agent.sac: {layers: [16], batch: 16, average: 0.9}}
  - when: {agent: planet_sac}
    set: {agent: {warm_up: 1, sac_updates: 2, imagination.rollouts: 8}}
  - when: {agent: planet_cem}
    set: {agent.planner: {horizon: 3, candidates: 8, elites: 2, iterations: 2}}
  - when: {agent: [sac, dqn, reinforce, a3c]}
    set: {agent.encoder.image: [[8, 8, 8], [8, 2, 2]]}
  - when: {agent: [sac, dqn]}
    set: {agent.gradient_steps: 2}
  - when: {agent: [dqn, reinforce, a3c]}
    set: {agent.layers: [16]}
  - when: {agent: dqn}
    set: {agent: {batch: 16, target_every: 10}}
  - when: {agent: a3c}
    set: {agent.workers: 1}
