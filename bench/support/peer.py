"""Akash Console's matcher, run by a command that the user gives."""

import json
import shlex
import subprocess


def peer_mean(options, path):
    """Its mean microseconds a query on a workload file, or None when there is no peer.

    The command gets the file's path, and prints a line of JSON with "meanUs".
    """
    if not options.peer:
        return None
    command = [*shlex.split(options.peer), str(path)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["meanUs"]
