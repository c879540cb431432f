"""LAMMPS on two ranks: a Lennard-Jones melt of 32,000 atoms."""

from distance import Sampler
from lammps import lammps
from mpi4py import MPI

STEPS = 20  # From one building of the neighbour lists to the next.
SETUP = f"""
units lj
lattice fcc 0.8442
region box block 0 20 0 20 0 20
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.44 1 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
neigh_modify every {STEPS} delay 0 check no
fix 1 all nve
run {STEPS}
"""

if __name__ == "__main__":
    sampler = Sampler(MPI.COMM_WORLD.rank)
    melt = lammps(cmdargs=["-screen", "none", "-log", "none", "-nocite"])
    melt.commands_string(SETUP)
    energy = melt.get_thermo("etotal")
    for _ in range(6):
        sampler.take("steps", lambda: melt.command(f"run {STEPS} pre no post no"), STEPS)
    assert abs(melt.get_thermo("etotal") / energy - 1) < 0.01, "the energy was not conserved"
    melt.close()
