"""Fit one batch that is spread over several processes, each of which holds only its own datasets.

With no arguments, this starts two processes on this machine, which talk over the loopback interface.

On a cluster, run it once on every host, with the same coordinator, which is host 0:

    python examples/cluster.py --coordinator HOST:PORT --processes 4 --process 0   # and 1, 2 and 3

Under Slurm or Open MPI, or on a TPU pod, `jax.distributed.initialize()` needs no arguments.
"""

import argparse
import socket
import subprocess
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import jaxbasis as jb


def work(coordinator, processes, process):
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        # By default the coordinator would listen on every interface.
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )
    mesh = jax.make_mesh((jax.device_count(),), ("datasets",), (AxisType.Auto,))

    x, rng = np.linspace(0, 1, 100), np.random.default_rng(process)
    mine = np.sin(6 * x) + rng.normal(0, 0.1 * (1 + process), (1024, len(x)))
    y = jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("datasets")), mine.astype("f4"))

    fit = jb.fit(jb.BSpline(df=8), x, y)

    sigma = fit.sigma
    own = np.concatenate([shard.data for shard in sigma.addressable_shards])
    # This mean is the only step in which the processes exchange anything.
    overall = float(sigma.mean())
    print(f"Process {process}: {len(own)} of {len(fit)} fits, sigma {own.mean():.2f} here and {overall:.2f} overall")
    jax.distributed.shutdown()


def launch():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, __file__, "--coordinator", coordinator, "--processes", "2", "--process"]
    workers = [subprocess.Popen([*command, str(process)]) for process in range(2)]
    try:
        return max(abs(worker.wait(timeout=240)) for worker in workers)
    finally:
        for worker in workers:
            worker.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--coordinator", metavar="HOST:PORT")
    parser.add_argument("--processes", type=int)
    parser.add_argument("--process", type=int)
    args = parser.parse_args()
    sys.exit(work(args.coordinator, args.processes, args.process) if args.coordinator else launch())
