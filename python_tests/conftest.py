import os
import sys

import cuda_emulator
import pytest
import torch
from hypothesis import HealthCheck, settings

from adamix_ext import _C, backends, binaries

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=45,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Workers that each take every core only get in each other's way.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    torch.set_num_threads(1)

CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
)


# The tests' bounds are float32's.
torch.backends.cudnn.allow_tf32 = False


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def data(tmp_path):
    import short_runs

    return short_runs.save_npz(tmp_path / "data.npz")


@pytest.fixture(autouse=True)
def _reports_only_where_asked(request, monkeypatch):
    """Drawing one takes longer than the tests' runs do."""
    run = sys.modules.get("adamix_ext.train.run")
    if run and not request.node.get_closest_marker("report"):
        monkeypatch.setattr(run, "draw_report", lambda path, *_: path.touch())


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def emulator(pytestconfig):
    return cuda_emulator.build(pytestconfig.cache.mkdir("cuda_emulator"))


@pytest.fixture(params=[*_C.instruction_sets(), "emulated", "reference", CUDA])
def backend(request):
    """A device, once for each kernel library that can run here, and once for the reference."""
    if request.param == "emulated":
        _C.load_cpu_kernels(request.getfixturevalue("emulator"))
    elif request.param in _C.instruction_sets():
        _C.load_cpu_kernels(binaries.kernel_library(request.param))
    with backends.use("reference" if request.param == "reference" else "kernels"):
        yield "cuda" if request.param == "cuda" else "cpu"
    _C.load_cpu_kernels(binaries.kernel_library(binaries.INSTRUCTION_SET))


@pytest.fixture(params=["kernels", "reference"])
def either_backend(request):
    with backends.use(request.param):
        yield request.param


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """The slowest tests are neighbours, which the default would leave to one worker."""
    from xdist.scheduler import WorkStealingScheduling

    return WorkStealingScheduling(config, log)
