rules:
  # These go on simulating after they terminate. For any other task that is undefined.
  - when:
      env:
        - gym:Acrobot-v1
        - gym:CartPole-v[01]
        - gym:MountainCar-v0
        - gym:MountainCarContinuous-v0
        - gym:Pendulum-v1
        - gym:Ant-v5
        - gym:HalfCheetah-v5
        - gym:Hopper-v5
        - gym:Humanoid-v5
        - gym:HumanoidStandup-v5
        - gym:InvertedDoublePendulum-v5
        - gym:InvertedPendulum-v5
        - gym:Pusher-v5
        - gym:Reacher-v5
        - gym:Swimmer-v5
        - gym:Walker2d-v5
    set: {env.steps_past_termination: 1}
