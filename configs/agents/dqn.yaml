class: worldmodel.agents.dqn:Dqn
settings: worldmodel.agents.settings:DqnSettings
rules:
  - set:
      agent.replay: {random_episodes: 1000, random_steps: 1000, steps_per_update: 16}
      agent.adam.decay_steps: 1/1 of steps
      agent.epsilon.steps: 1/5 of steps
  # Networks this small run slower on several threads.
  - when: {images: false}
    set: {threads: 1}
  - when: {env: "dmc:*"}
    set: {agent.replay.steps_per_update: 32}
  # Episodes are a few moves long, and n-step returns would blame good moves for exploration.
  - when: {env: "gridworld:*"}
    set: {steps: 200_000, agent: {discount: 0.9, n_step: 1, epsilon.steps: 1/10 of steps}}
