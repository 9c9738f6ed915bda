rules:
  - when: {env: "dmc:*"}
    set: {env.action_repeat: 2}
  # Slower bodies need fewer decisions.
  - when: {env: ["dmc:cartpole-*", "dmc:reacher-*", "dmc:cheetah-*", "dmc:ball_in_cup-*"]}
    set: {env.action_repeat: 4}
  - when: {env: "dmc:cartpole-*", obs: pixels}
    set: {env.action_repeat: 8}
  # Camera 0 is too far away to show the legs.
  - when: {env: "dmc:quadruped-*"}
    set: {env.camera: 2}
  # The only suite tasks with no time limit of their own.
  - when: {env: "dmc:lqr-*"}
    set: {env.time_limit: 1000}
