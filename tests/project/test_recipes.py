"""The recipes in docs/codebooks.md run, and give what they promise."""

import re

import numpy as np
import pytest

from tests import ROOT


def test_the_recipes(array_code):
    made = {}
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/codebooks.md").read_text("utf-8"), re.S)),
        made,
    )
    X, index = made["X"], made["index"]

    stored = index.reconstruct_n(0, len(X))
    assert np.square(X - stored).sum() == pytest.approx(made["parts"].inertia.sum(), rel=1e-3)
    assert (index.search(X[:200], 1)[1][:, 0] == np.arange(200)).mean() > 0.9

    errors = [stage.inertia_ for stage in made["stages"]]
    assert errors[2] < errors[1] / 2 < errors[0] / 4
    assert np.square(made["left"]).sum() == pytest.approx(errors[2], rel=1e-4)

    weighted_errors = np.square(made["W"] - made["restored"]) @ made["importance"]
    assert weighted_errors == pytest.approx(made["palettes"].inertia, rel=1e-4)
