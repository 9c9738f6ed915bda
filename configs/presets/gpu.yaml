# The same networks as on a CPU. A GPU does a larger batch in the same time, so it gets one.
rules:
  - when: {agent: planet_sac}
    set:
      agent: {batch: 64, imagination.rollouts: 640, sac.batch: 512}
