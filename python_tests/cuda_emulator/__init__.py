"""Compiles the CUDA sources as C++, into a kernel library that serves CPU tensors."""

import hashlib
import os
import shlex
import subprocess
from pathlib import Path

import filelock
import torch

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
# A pack that isn't aligned is a fault on a GPU, so it is one here.
FLAGS = os.environ.get("ADAMIX_EMULATOR_FLAGS", "-fsanitize=alignment -fno-sanitize-recover=all")


def build(cache):
    inputs = sorted([*CSRC.glob("c[ou]*/*"), *HERE.glob("*.h"), *HERE.glob("*.cpp")])
    digest = hashlib.sha256(FLAGS.encode() + b"".join(path.read_bytes() for path in inputs))
    library = cache / f"{digest.hexdigest()[:16]}.so"
    with filelock.FileLock(cache / "lock"):
        if not library.exists():
            command = "c++ -std=c++20 -O1 -fno-strict-aliasing -shared -fPIC -DUSE_CUDA -x c++"
            folders = HERE, CSRC, Path(torch.__file__).parent / "include"
            subprocess.run(
                [
                    *shlex.split(f"{command} {FLAGS}"),
                    f"-include{HERE / 'worst_fast_units.h'}",
                    *(f"-I{folder}" for folder in folders),
                    *(path for path in inputs if path.suffix in (".cu", ".cpp")),
                    f"-Wl,--version-script={CSRC / 'exports.map'}",
                    f"-o{library.with_suffix('.tmp')}",
                ],
                check=True,
            )
            library.with_suffix(".tmp").rename(library)
    return str(library)
