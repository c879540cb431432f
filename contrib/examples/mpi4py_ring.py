"""Each rank writes an array into its neighbour's window, and reads it back."""

import numpy as np
from mpi4py import MPI

COUNT = 1 << 20

world = MPI.COMM_WORLD
right = (world.rank + 1) % world.size
left = (world.rank - 1) % world.size

# Memory that MPI allocates takes zipc's fastest path.
window = MPI.Win.Allocate(COUNT * 8, disp_unit=8, comm=world)
mine = np.frombuffer(window.tomemory(), dtype=np.float64)
sent = np.arange(COUNT, dtype=np.float64) + world.rank
fetched = np.empty_like(sent)

window.Fence()
window.Put(sent, right)
window.Fence()
window.Get(fetched, right)
window.Fence()

assert np.array_equal(mine, np.arange(COUNT) + left) and np.array_equal(fetched, sent)
window.Free()
if world.rank == 0:
    print(f"all {world.size} ranks are right")
