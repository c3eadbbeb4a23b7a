"""Hello from every rank: trainway launch -n 2 -- python examples/hello.py"""

import socket

import trainway

world = trainway.setup()
log = trainway.get_logger(all_ranks=True)
log.info(f"Hello from rank {world.rank} of {world.size}, on {socket.gethostname()} {world.device}")
total = trainway.all_reduce(world.rank + 1)
trainway.get_logger("main").info(f"Counting from 1, the ranks add up to {total}.")
trainway.cleanup()
