"""Generate gen/ from proto/. With --check, fail if gen/ is not what would be generated."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = "rackfit_proto"

# protoc assumes top-level packages and the default descriptor pool.
REWRITES = [
    (r"^from (akash|cosmos|k8s|rackfit)\.", rf"from {PACKAGE}.\1."),
    (
        r"^from google.protobuf import descriptor_pool as .*",
        f"from {PACKAGE} import _runtime",
    ),
    (r"_descriptor_pool\.Default\(\)", "_runtime.POOL"),
    (
        r"_builder\.BuildTopDescriptorsAndMessages\(DESCRIPTOR, '[\w.]+'",
        "_runtime.publish(DESCRIPTOR, __name__",
    ),
    (r"^if not _descriptor\._USE_C_DESCRIPTORS:\n(  .*\n)+", ""),
]


def protoc(files: list[Path], *options: str) -> None:
    plugins = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-Iproto", *options, *map(str, files)],
        cwd=ROOT,
        env={**os.environ, "PATH": plugins},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        sys.exit(result.stderr)


def generate(out: Path) -> None:
    protos = sorted(path.relative_to(ROOT) for path in ROOT.glob("proto/**/*.proto"))
    services = [path for path in protos if path.name == "service.proto"]
    out.mkdir(parents=True)
    protoc(protos, f"--python_out={out}", f"--mypy_out=quiet:{out}")
    protoc(services, f"--grpc_python_out={out}", f"--mypy_grpc_out=quiet:{out}")
    for path in list(out.rglob("*.py*")):
        text = path.read_text()
        for pattern, replacement in REWRITES:
            text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
        path.write_text(text)
    for folder in [out, *filter(Path.is_dir, out.rglob("*"))]:
        (folder / "__init__.py").touch()
    (out / "py.typed").touch()
    shutil.copy(ROOT / "scripts/stub_runtime.py", out / "_runtime.py")

    (out / "dataclass").mkdir()
    public = [path for path in protos if "store" not in path.parts]
    protoc(public, f"--python_betterproto2_out={out / 'dataclass'}")
    write_comments(public, out / "comments.binpb")


def write_comments(protos: list[Path], path: Path) -> None:
    """protoc leaves comments out of stubs. Reflection adds them back, for `grpcurl describe`."""
    protoc(protos, f"--descriptor_set_out={path}", "--include_source_info")
    comments = FileDescriptorSet()
    for file in FileDescriptorSet.FromString(path.read_bytes()).file:
        commented = [place for place in file.source_code_info.location if place.leading_comments]
        comments.file.add(name=file.name).source_code_info.location.extend(commented)
    path.write_bytes(comments.SerializeToString())


def contents(folder: Path) -> dict[Path, bytes]:
    return {
        path.relative_to(folder): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def main() -> None:
    committed = ROOT / "gen" / PACKAGE
    with tempfile.TemporaryDirectory() as scratch:
        fresh = Path(scratch) / PACKAGE
        generate(fresh)
        old, new = contents(committed), contents(fresh)
    stale = sorted(path for path in old | new if old.get(path) != new.get(path))
    if stale and "--check" in sys.argv:
        sys.exit(f"gen/ is stale; run `make gen`: {', '.join(map(str, stale))}")
    for path in stale:
        if path in new:
            (committed / path).parent.mkdir(parents=True, exist_ok=True)
            (committed / path).write_bytes(new[path])
        else:
            (committed / path).unlink()


if __name__ == "__main__":
    main()
