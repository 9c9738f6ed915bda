class: worldmodel.agents.planet_sac:PlanetSac
rules:
  - when: {env: "dmc:*", images: false}
    set: {agent.replay.steps_per_update: 16}
  - when: {images: true}
    set:
      # Reward must hold its own against thousands of pixels.
      agent.model.weights.reward: 1000
      agent.sac.discount: 0.97
      agent.replay.steps_per_update: 12
