rules:
  # The Atari-100k protocol: 100,000 decisions of 4 frames, and games of at most 30 minutes.
  - when: {env: "atari:*"}
    set:
      steps: 400_000
      eval.every: 100_000
      env: {action_repeat: 4, time_limit: 108_000}
