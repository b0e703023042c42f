"""What the tests of states run in other processes: `run(function, *arguments)`."""

import gc
import importlib
import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import torch
from streams import batches

import cgl_ext
from cgl_ext.cli import main


def run(function, *arguments):
    home = [str(Path(cgl_ext.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    done = subprocess.run(
        [sys.executable, "-B", __file__, function.__name__, json.dumps(arguments, default=str)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, home))},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def go_on(states, threads):
    """Give each state the stream's last batch."""
    torch.set_num_threads(threads)
    for state in states:
        learner = cgl_ext.Learner.load(state, device="cpu")
        learner.learn(*batches(tasks=4)[3], ids="global")
        learner.save(state)


def interrupt(jobs):
    """Run a command on copies of a state, harming each one step later, until one ends well.

    For each job's (state, command, options, harm), the copies with their exit codes and errors.
    """
    importlib.import_module("rich.progress")  # This and the command load once, not in each child.
    with suppress(SystemExit):
        main(["info", jobs[-1][0]])
    gc.freeze()

    torch.set_num_threads(1)
    results = []
    for state, command, options, harm in jobs:
        results.append(runs := [])
        for step in itertools.count():
            copy = f"{state}-{command}-{harm}-{step}"
            if Path(state).exists():
                shutil.copytree(state, copy)
            reader, writer = os.pipe()
            if (child := os.fork()) == 0:
                os.dup2(writer, 2)
                HARMS[harm](copy, step)
                main([command, copy, *options])
            os.close(writer)
            with os.fdopen(reader) as errors:
                said = errors.read()
            runs.append((copy, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), said))
            if runs[-1][1] not in (2, -signal.SIGKILL, -signal.SIGXFSZ) or step == 200:
                break
    return results


def kill_before_change(state, step):
    changes = itertools.count()

    def hook(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        changing = writes or event in ("os.mkdir", "os.rename", "os.remove")
        if changing and str(arguments[0]).startswith(state) and next(changes) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def refuse_writes(state, step):
    """The system then fails a write in mid-file, as it does on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (16 * 5**step,) * 2)


def kill_in_write(state, step):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    refuse_writes(state, step)


HARMS = {harm.__name__: harm for harm in (kill_before_change, kill_in_write, refuse_writes)}

if __name__ == "__main__":
    os.fsync = lambda descriptor: None  # as `unsynced` does
    try:
        print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
    except SystemExit as end:  # a child: spare it torch's slow shutdown
        sys.stderr.flush()
        os._exit(end.code or 0)
