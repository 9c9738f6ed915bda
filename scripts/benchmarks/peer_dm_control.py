"""The seconds that `physics.render` takes at 64x64: python peer_dm_control.py DOMAIN-TASK"""

import sys
from statistics import median
from timeit import repeat

from dm_control import suite

if __name__ == "__main__":
    env = suite.load(*sys.argv[1].split("-"))
    env.reset()
    print(median(repeat(lambda: env.physics.render(64, 64, 0), number=1, repeat=200)))
