"""A distributed FFT with mpi4py-fft, and a transpose of a matrix by Alltoall, on two ranks."""

import numpy as np
from distance import Sampler
from mpi4py import MPI
from mpi4py_fft import PFFT, newDistArray

WORLD = MPI.COMM_WORLD
SAMPLES = 5


def time_fft(sampler: Sampler) -> None:
    fft = PFFT(WORLD, (128, 128, 128), dtype=np.complex128, grid=(-1,))
    field = newDistArray(fft, False)
    field[:] = np.random.default_rng(WORLD.rank).random(field.shape)

    def there_and_back() -> None:
        fft.forward(field)
        fft.backward()
        WORLD.Barrier()

    (transfer,) = (each for each in fft.transfer if each.comm.size > 1)
    before = np.ones(transfer.subshapeA, np.complex128)
    after = np.ones(transfer.subshapeB, np.complex128)

    def transposes() -> None:
        transfer.forward(before, after)
        transfer.backward(after, before)
        WORLD.Barrier()

    there_and_back()
    transposes()
    for _ in range(SAMPLES):
        sampler.take("fft", there_and_back)
        sampler.take("fft-transposes", transposes)
    assert np.allclose(fft.backward.output_array, field), "the FFT gave wrong values"


def time_transpose(sampler: Sampler, order: int) -> None:
    """Each rank has half of the rows. It packs them into blocks, which it swaps and turns."""
    half = order // 2
    whole = np.arange(order * order, dtype=np.float64).reshape(order, order)
    rows = whole[WORLD.rank * half :][:half].copy()
    turned = np.empty_like(rows)
    sent, received = np.empty((2, half, half)), np.empty((2, half, half))

    def alltoall() -> None:
        WORLD.Alltoall(sent, received)
        WORLD.Barrier()

    def pack() -> None:
        sent[:] = rows.reshape(half, 2, half).swapaxes(0, 1)

    def transpose() -> None:
        pack()
        alltoall()
        tiles = received.reshape(2, half // 8, 8, half)
        for rank in range(2):
            for index, tile in enumerate(tiles[rank]):
                turned[:, rank * half + 8 * index :][:, :8] = tile.T
        WORLD.Barrier()

    transpose()
    for _ in range(3 * SAMPLES):
        sampler.take(f"transpose-{order}", transpose)
        pack()
        WORLD.Barrier()
        sampler.take(f"alltoall-{order}", alltoall)
    assert np.array_equal(turned, whole.T[WORLD.rank * half :][:half]), "the transpose is wrong"


if __name__ == "__main__":
    own_sampler = Sampler(WORLD.rank)
    time_fft(own_sampler)
    time_transpose(own_sampler, 1024)
    time_transpose(own_sampler, 2048)
