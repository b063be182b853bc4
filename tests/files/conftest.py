import pytest

import gpukm


@pytest.fixture
def read(tmp_path):
    """Saves text or bytes as a file, and reads it."""

    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return gpukm.read(path, **options)

    return read
