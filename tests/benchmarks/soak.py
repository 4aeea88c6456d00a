"""The full soak, as root: python -m benchmarks.soak [SEED]"""

import sys

from support.soak import soak
from support.topologies import cluster, sentinel

for mode, topology in (("before-queue", None), ("milter", None), ("milter", sentinel), ("milter", cluster)):
    print(mode, topology.__name__ if topology else "private")
    seed, messages = int(sys.argv[1]) if sys.argv[1:] else 0, 5000 if topology else 20_000
    for name, value in soak(mode, messages, 1000, seed=seed, topology=topology).items():
        print(f"  {name}: {value}", flush=True)
