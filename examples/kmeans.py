"""Clusters points that are spread over the ranks, with NumPy alone.

huddle run -n 4 -- python examples/kmeans.py
"""

import numpy as np

import huddle

CENTRES = np.array([[-5.0, 0.0], [0.0, 5.0], [5.0, 0.0]])
POINTS_PER_RANK = 30_000


def main() -> None:
    with huddle.join() as group:
        random = np.random.default_rng(group.rank)
        points = random.normal(CENTRES[random.integers(len(CENTRES), size=POINTS_PER_RANK)])

        # Every rank starts from rank 0's guess.
        means = group.broadcast(CENTRES / 2 + random.normal(size=CENTRES.shape) / 2)
        for _ in range(20):
            nearest = np.linalg.norm(points[:, None] - means, axis=2).argmin(axis=1)
            membership = np.eye(len(means))[nearest]
            # The counts travel while this rank works out its sums.
            counts = group.allreduce(membership.sum(axis=0), wait=False)
            means = group.allreduce(membership.T @ points) / counts.wait()[:, None]

        if group.rank == 0:
            print(f"{int(counts.wait().sum())} points gather around {(means.round() + 0).tolist()}")


if __name__ == "__main__":
    main()
