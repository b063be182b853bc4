from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]


def test_the_tutorial_runs_and_shows_what_its_text_says(monkeypatch, array_code):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(ROOT / "docs" / "tutorial.ipynb", as_version=4)
    checks = [
        "assert len(history) == 4 and (model.labels_ == history[-1].labels).all()",
        "assert pd.crosstab(cultivars, scaled.predict(wines)).max().sum() > 160",
        "assert scores.best_k == 3",
        "assert vote.agreement[:600].mean() < 0.95 and vote.agreement[600:].min() == 1",
        "assert len(np.unique(reduced.reshape(-1, 3), axis=0)) == 16",
    ]
    notebook.cells.append(nbformat.v4.new_code_cell("\n".join(checks)))
    NotebookClient(notebook, timeout=120).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum(kind.startswith("image/") for output in outputs for kind in output.get("data", ())) == 5
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
