# The same networks as on a CPU. The batches are larger, as these small ones leave a GPU idle.
rules:
  - when: {agent: planet_sac}
    set:
      agent: {batch: 64, imagination.rollouts: 640, sac.batch: 512}
