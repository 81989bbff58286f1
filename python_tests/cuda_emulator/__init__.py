"""Compiles the CUDA sources as C++, into a kernel library that serves CPU tensors."""

import hashlib
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import torch

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
# A pack that isn't aligned is a fault on a GPU, so it is one here.
FLAGS = os.environ.get("ADAMIX_EMULATOR_FLAGS", "-fsanitize=alignment -fno-sanitize-recover=all")


def _cxx(*arguments):
    subprocess.run(["c++", *shlex.split(FLAGS), *arguments], check=True)


def _compiled(source, cache):
    options = ["-std=c++20", "-O1", "-fno-strict-aliasing", "-fPIC", "-DUSE_CUDA", "-xc++", "-c"]
    options += [f"-I{folder}" for folder in (HERE, CSRC, Path(torch.__file__).parent / "include")]
    result = cache / f"{source.name}.o"
    _cxx(*options, f"-include{HERE / 'worst_fast_units.h'}", source, "-o", result)
    return result


def build(cache):
    inputs = sorted([*CSRC.glob("c[ou]*/*"), *HERE.glob("*.h"), *HERE.glob("*.cpp")])
    digest = hashlib.sha256(FLAGS.encode() + b"".join(path.read_bytes() for path in inputs))
    library = cache / f"{digest.hexdigest()[:16]}.so"
    with filelock.FileLock(cache / "lock"):
        if not library.exists():
            sources = [path for path in inputs if path.suffix in (".cu", ".cpp")]
            # Side by side, since the other test processes soon wait for it.
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                objects = list(pool.map(lambda source: _compiled(source, cache), sources))
            exports = f"-Wl,--version-script={CSRC / 'exports.map'}"
            _cxx("-shared", *objects, exports, "-o", library.with_suffix(".tmp"))
            library.with_suffix(".tmp").rename(library)
    return str(library)
