# Every agent on the PlaNet benchmark's tasks, from state, at the same steps.
steps: 100_000
eval.every: 12_500
grid:
  seed: [0, 1, 2]
  agent: [planet_sac, sac, dqn, reinforce, a3c, planet_cem]
  env:
    - dmc:cartpole-swingup
    - dmc:reacher-easy
    - dmc:cheetah-run
    - dmc:finger-spin
    - dmc:ball_in_cup-catch
    - dmc:walker-walk
