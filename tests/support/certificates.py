"""A certificate authority for tests, made with openssl."""

import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support.outside import program


class Identity(NamedTuple):
    cert: Path
    key: Path


def issue(folder, name, *alternative_names, authority=None):
    """A certificate with this common name. With no authority, it is one."""
    made = Identity(folder / f"{name}.crt", folder / f"{name}.key")
    command = [program("openssl"), "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-out", made.cert, "-keyout", made.key]
    if authority:
        command += ["-CA", authority.cert, "-CAkey", authority.key]
        command += ["-addext", "basicConstraints=CA:FALSE"]
    if alternative_names:
        command += ["-addext", f"subjectAltName={','.join(alternative_names)}"]
    subprocess.run(command, check=True, capture_output=True)
    return made
