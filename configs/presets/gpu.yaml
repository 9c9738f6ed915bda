# The default networks with larger batches, which a GPU can afford. Its returns are unmeasured.
rules:
  - when: {agent: [planet_sac, planet_cem]}
    set: {agent.batch: 64}
  - when: {agent: [planet_sac, sac]}
    set: {agent.sac.batch: 512}
  - when: {agent: planet_sac}
    set: {agent.imagination.rollouts: 384}
  - when: {agent: planet_cem}
    set: {agent.planner: {candidates: 1000, elites: 100}}
