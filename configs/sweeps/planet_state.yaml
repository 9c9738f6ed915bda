# The PlaNet benchmark from state. `worldmodel report --steps 50000` reads off the earlier score.
steps: 100_000
eval.every: 12_500
grid:
  seed: [0, 1, 2]
  env:
    - dmc:cartpole-swingup
    - dmc:reacher-easy
    - dmc:cheetah-run
    - dmc:finger-spin
    - dmc:ball_in_cup-catch
    - dmc:walker-walk
