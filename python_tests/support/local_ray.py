"""`python local_ray.py COMMAND...` starts Ray on loopback, and runs COMMAND with its address."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path


def main(home):
    # Even with usage statistics off, Ray asks cloud metadata hosts who its provider is, unless
    # it finds this file. With clusters enabled, it finds its own address by a route to the outside.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(HOME=home, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    import ray

    assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
    context = ray.init(
        address="local",
        num_cpus=1,
        num_gpus=0,
        resources={"TPU": 0},  # on a TPU machine, detection would ask the metadata host
        include_dashboard=False,
        object_store_memory=100 * 2**20,
        _node_ip_address="127.0.0.1",
        _temp_dir=home,
    )
    try:
        address = context.address_info["address"]
        assert address.startswith("127.0.0.1:")
        return subprocess.run([*sys.argv[1:], address], timeout=240).returncode
    finally:
        ray.shutdown()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        sys.exit(main(folder))
