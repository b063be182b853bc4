import signal

import pytest

from tests.support.code_paths import CPU_PATHS, PATHS
from tests.support.cuda.code_paths import NEEDS_A_GPU


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="fail the tests that would skip for want of a GPU"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need a real GPU: by their path, or by a name that starts with "test_real"."""
    for item in items:
        paths = getattr(item, "callspec", None) and item.callspec.params.values()
        is_on_gpu = any(isinstance(path, str) and path in ("real", "cupy", "triton") for path in paths or ())
        if is_on_gpu or (item.name.startswith("test_real_") and item.path.parent.name == "cuda"):
            item.add_marker("gpu")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A GPU runner with a broken driver or package must not pass by skipping."""
    report = yield
    if report.skipped and item.config.getoption("--require-gpu") and NEEDS_A_GPU in str(report.longrepr):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A shell starts a background job with Ctrl-C ignored, and some tests press it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=list(PATHS))
def device(request):
    """Runs a test once on every path, and gives it the `device` to pass."""
    if request.param == "triton-interpreted" and request.node.get_closest_marker("heavy"):
        pytest.skip("too heavy for Triton's interpreter")
    with PATHS[request.param]() as name:
        yield name


@pytest.fixture(params=list(CPU_PATHS))
def cpu(request):
    """Like `device`, for the CPU paths alone."""
    with CPU_PATHS[request.param]() as name:
        yield name


@pytest.fixture
def array_code():
    """Keeps a test of the layers above the backend on the array code, so that it compiles nothing."""
    with CPU_PATHS["numpy"]() as name:
        yield name
