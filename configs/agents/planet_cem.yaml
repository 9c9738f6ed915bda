class: worldmodel.agents.planet_cem:PlanetCem
settings: worldmodel.agents.settings:PlanetCemSettings
rules:
  - set: {agent.exploration.steps: 1/1 of steps}
  - when: {env: "dmc:*", images: false}
    set: {agent.replay.steps_per_update: 16}
  - when: {images: true}
    set: {agent: {model.weights.reward: 1000, replay.steps_per_update: 12}}
