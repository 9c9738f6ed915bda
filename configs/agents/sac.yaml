class: worldmodel.agents.sac:Sac
rules:
  # As many SAC updates a step as planet_sac makes.
  - when: {env: "dmc:*", images: false}
    set: {agent.replay.steps_per_update: 16}
  - when: {env: "gym:*", images: false, discrete: false}
    set: {agent: {gradient_steps: 2, sac.temperature.continuous_entropy: -1}}
  - when: {images: true}
    set: {agent: {sac.discount: 0.97, sac.batch: 64, replay.steps_per_update: 24}}
