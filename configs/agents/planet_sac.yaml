class: worldmodel.agents.planet_sac:PlanetSac
settings: worldmodel.agents.settings:PlanetSacSettings
rules:
  - set: {agent.exploration.steps: 1/1 of steps}
  - when: {images: true}
    set:
      # Reward must hold its own against thousands of pixels.
      agent.model.weights.reward: 1000
      agent.replay.steps_per_update: 12
