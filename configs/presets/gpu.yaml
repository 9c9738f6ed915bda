# The same networks as on a CPU, with larger batches. Its speed and returns are unmeasured.
rules:
  - when: {agent: planet_sac}
    set:
      agent: {batch: 64, imagination.rollouts: 640, sac.batch: 512}
