import pytest

from gpukm.backend import cuda
from gpukm.backend.protocols import Backend
from tests.support.cuda.code_paths import CUDA_PATHS, simulated


@pytest.fixture(params=["hopper", "ada", "turing", "real"])
def tuned(request):
    """The Triton backend: interpreted with each kind of card's tiles, and on a real GPU if there is one."""
    if request.param == "real":
        path = CUDA_PATHS["triton"]()
    else:
        path = simulated(capability={"hopper": 90, "ada": 89, "turing": 75}[request.param])
    with path:
        backend = cuda.open_cuda(None)
        with backend.device.activate():
            yield Backend(backend.device, backend.kernels.tuned)


@pytest.fixture
def cupy():
    """The test double, with two GPUs and the array code."""
    with simulated(kernels=False) as double:
        yield double
