# The defaults on other kinds of task: terminating, discrete, sparse, needing memory, pixels.
eval.every: 10_000
grid:
  seed: [0, 1, 2]
  task:
    - {env: "dmc:cartpole-swingup", env.hide: [velocity], steps: 50_000}
    - {env: "dmc:cartpole-swingup", env.hide: [velocity], steps: 50_000, agent: sac}
    - {env: "gym:Hopper-v5", steps: 100_000}
    - {env: "gym:CartPole-v1", steps: 30_000}
    - {env: "gym:InvertedPendulum-v5", steps: 30_000}
    - {env: "dmc:cartpole-swingup_sparse", steps: 50_000}
    - {env: "dmc:walker-stand", env.obs: pixels, steps: 30_000}
    - {env: "gridworld:random", env.obs: pixels, steps: 30_000}
