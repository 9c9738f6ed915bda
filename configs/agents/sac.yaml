class: worldmodel.agents.sac:Sac
rules:
  - when: {images: true}
    set: {agent: {sac.batch: 64, replay.steps_per_update: 24}}
