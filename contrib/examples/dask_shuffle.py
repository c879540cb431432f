"""A local Dask cluster of two workers transposes and rechunks an array over UCXX."""

import sys

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

SIDE = 4096


def main() -> int:
    expected = np.arange(SIDE * SIDE, dtype=np.float64).reshape(SIDE, SIDE)
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            protocol="ucx",
            host="127.0.0.1",
            dashboard_address=None,
        ) as cluster,
        Client(cluster),
    ):
        rows = da.arange(SIDE * SIDE, dtype=np.float64, chunks=SIDE * SIDE // 4)
        matrix = rows.reshape(SIDE, SIDE).persist()
        columns = (matrix + matrix.T).rechunk((SIDE, SIDE // 4))
        is_right = np.array_equal(columns.compute(), expected + expected.T)
    print("every byte is right" if is_right else "the result is wrong")
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
