class: worldmodel.agents.reinforce:Reinforce
settings: worldmodel.agents.settings:ReinforceSettings
rules:
  # On-policy learning needs more steps, and they are cheaper.
  - set: {steps: 300_000, eval.every: 50_000, log.every: 10_000, agent.adam.decay_steps: 1/1 of steps}
  # Networks this small run slower in bf16, or on several threads.
  - when: {images: false}
    set: {threads: 1, precision: fp32}
