"""One of two processes in a group: process_group.py DATASET FRAMEWORK ADDRESS RANK"""

import re
import sys

import pytest

from shardsmith import UsageError, reader

path, framework, address, rank = sys.argv[1:]
early = reader.Loader(path)
if framework == "torch":
    import torch.distributed

    torch.distributed.init_process_group("gloo", f"tcp://{address}", rank=int(rank), world_size=2)
else:
    import jax

    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.distributed.initialize(
        address, 2, int(rank), cluster_detection_method="deactivate", coordinator_bind_address=address
    )

for start in (lambda: iter(early), lambda: reader.Loader(path, world_size=2), lambda: reader.Loader(path)):
    with pytest.raises(UsageError, match="one of 2 in a") as refusal:
        start()
reader.Loader(path, training=False)
loader = eval(re.search(r"reader.Loader\(.*\)\)", str(refusal.value))[0].replace("...", "path"))
print(sum(len(label) for _, label in loader))
