# Tiny and eager, for trying a change in seconds. It is not meant to learn.
# Each agent's part is in agents/settings.py.
rules:
  - set:
      steps: 400
      compile: false
      threads: 1
      eval: {every: 200, episodes: 1}
      log.every: 100
      env.count: 1
  - when: {env: ["dmc:*", "atari:*"]}
    set: {env.time_limit: 100}
