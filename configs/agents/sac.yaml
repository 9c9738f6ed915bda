class: worldmodel.agents.sac:Sac
settings: worldmodel.agents.settings:ModelFreeSacSettings
rules:
  - when: {images: true}
    set: {agent: {sac.batch: 64, replay.steps_per_update: 24}}
