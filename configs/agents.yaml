# The shipped agents. Their settings are named apart, so that checking them needs no torch.
planet_sac:
  class: worldmodel.agents.planet_sac:PlanetSac
  settings: worldmodel.agents.settings:PlanetSacSettings
planet_cem:
  class: worldmodel.agents.planet_cem:PlanetCem
  settings: worldmodel.agents.settings:PlanetCemSettings
sac:
  class: worldmodel.agents.sac:Sac
  settings: worldmodel.agents.settings:ModelFreeSacSettings
dqn:
  class: worldmodel.agents.dqn:Dqn
  settings: worldmodel.agents.settings:DqnSettings
reinforce:
  class: worldmodel.agents.reinforce:Reinforce
  settings: worldmodel.agents.settings:ReinforceSettings
a3c:
  class: worldmodel.agents.a3c:A3c
  settings: worldmodel.agents.settings:A3cSettings
