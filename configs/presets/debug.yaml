# Tiny and eager, for trying a change in seconds. It is not meant to learn.
rules:
  - set:
      steps: 400
      compile: false
      eval: {every: 200, episodes: 1}
      log.every: 100
  - when: {env: "dmc:*"}
    set: {env.time_limit: 100}
  - when: {agent: planet_sac}
    set:
      agent:
        batch: 4
        length: 6
        warm_up: 1
        sac_updates: 2
        imagination.rollouts: 8
        replay: {random_steps: 100, steps_per_update: 20}
        model:
          encoder: {state: [16], image: [[8, 8, 8], [8, 2, 2]]}
          decoder: {state: [16], image: [[8, 2, 2], [8, 8, 8]], image_hidden: [16]}
          rssm: {deterministic: 16, stochastic: 4, hidden: 16}
          heads: [16]
        sac: {layers: [16], batch: 16}
