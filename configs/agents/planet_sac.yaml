class: worldmodel.agents.planet_sac:PlanetSac
rules:
  - when: {env: "dmc:*"}
    set: {agent.replay.steps_per_update: 16}
