class: worldmodel.agents.planet_sac:PlanetSac
rules:
  - when: {env: "dmc:*", images: false}
    set: {agent.replay.steps_per_update: 16}
  # These tasks terminate, and a good policy makes that rare. With the defaults, a solved
  # InvertedPendulum keeps collapsing. With these, CartPole does, so discrete tasks are left out.
  - when: {env: "gym:*", images: false, discrete: false}
    set:
      agent:
        batch: 32
        sac_updates: 2
        imagination.steps: 0
        sac.temperature.continuous_entropy: -1
  - when: {images: true}
    set:
      # Reward must hold its own against thousands of pixels.
      agent.model.weights.reward: 1000
      agent.sac.discount: 0.97
      agent.replay.steps_per_update: 12
