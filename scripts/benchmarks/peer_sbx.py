"""SBX, in the peers' environment. Every GROUP steps, it makes that many updates in one call.

python peer_sbx.py {sac,dqn} GROUP                      steps a second
python peer_sbx.py learn GROUP TASK REPEAT SEED         evaluations as its SAC learns
"""

import sys
from functools import partial

from peer_work import DQN_WORK, SAC_WORK, learn, steps_a_second
from sbx import DQN, SAC

if __name__ == "__main__":
    work, group, *rest = sys.argv[1:]
    common = {"train_freq": int(group), "gradient_steps": int(group)}
    if work == "learn":
        learn(partial(SAC, "MlpPolicy", **common), rest[0], int(rest[1]), int(rest[2]))
    elif work == "sac":
        print(steps_a_second(SAC("MlpPolicy", **SAC_WORK, **common), 256))
    else:
        # Its two hidden layers have one width. With 122, they cost what 150 and 100 do.
        model = DQN("MlpPolicy", policy_kwargs={"net_arch": [122, 122]}, **DQN_WORK, **common)
        model.exploration_schedule = lambda _: 0.1
        print(steps_a_second(model, 1024))
