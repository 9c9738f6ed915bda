# For W&B's own search, not for `worldmodel sweep`:
#   wandb sweep --project worldmodel configs/sweeps/wandb.yaml
method: bayes
metric: {name: eval/return, goal: maximize}
command: ["${env}", "${interpreter}", -m, worldmodel, train, "${args}"]
parameters:
  env: {value: "dmc:walker-walk"}
  steps: {value: 50000}
  wandb.project: {value: worldmodel}  # turns logging on
  seed: {distribution: int_uniform, min: 100, max: 1000000}  # so that each trial has its own folder
  agent.sac.learning_rate: {distribution: log_uniform_values, min: 0.0001, max: 0.003}
  agent.sac.layers: {values: [[128, 128], [256, 256]]}
  agent.sac.temperature.tune: {values: [true, false]}
