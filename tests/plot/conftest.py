import matplotlib
import pytest
from matplotlib import pyplot as plt

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def close_figures(array_code):
    yield
    plt.close("all")
