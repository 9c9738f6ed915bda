class: worldmodel.agents.a3c:A3c
settings: worldmodel.agents.settings:A3cSettings
rules:
  # On-policy learning needs more steps, and they are cheaper.
  - set:
      steps: 1_000_000
      eval.every: 100_000
      log.every: 10_000
      checkpoint.every: 200_000
      env.count: 8  # for each worker
      threads: 1  # likewise
      env.workers: 0
      agent.adam.decay_steps: 1/1 of steps
  # Networks this small run slower in bf16.
  - when: {images: false}
    set: {precision: fp32}
