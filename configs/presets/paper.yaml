# Each agent as its paper or write-up has it. Each agent's part is in agents/settings.py.
rules:
  - when: {env: "dmc:cartpole-*"}
    set: {env.action_repeat: 8}
