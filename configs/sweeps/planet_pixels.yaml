# The PlaNet benchmark from 64x64 pixels.
steps: 100_000
eval.every: 25_000
env.obs: pixels
grid:
  seed: [0, 1]
  env:
    - dmc:cartpole-swingup
    - dmc:reacher-easy
    - dmc:cheetah-run
    - dmc:finger-spin
    - dmc:ball_in_cup-catch
    - dmc:walker-walk
