import shutil

import pytest

from support import models, tensors


@pytest.fixture
def out(tmp_path):
    """A path for the output, alone in its folder."""
    (tmp_path / "outputs").mkdir()
    return tmp_path / "outputs" / "out"


@pytest.fixture
def save(tmp_path):
    """save(tensors) gives the path of an input file."""
    return lambda arrays, metadata=None, name="in": tensors.save(tmp_path / name, arrays, metadata)


@pytest.fixture
def make(tmp_path):
    """make(weights, **config) gives the path of a model."""
    return lambda weights, **config: models.save(tmp_path / "model", weights, **config)


@pytest.fixture(scope="session")
def sharded_original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    return models.generate(folder, "--hidden-size=128", "--shard-mib=1", "--tied")


@pytest.fixture
def sharded(sharded_original, tmp_path):
    """A Llama in two shards, for the test to change."""
    return shutil.copytree(sharded_original, tmp_path / "model")


@pytest.fixture
def refuse(embedded, out):
    """refuse(command, input, *flags) gives the message of a call that fails and writes nothing."""

    def run(command, source, *flags, mxq=embedded, **options):
        message = mxq.error(command, source, out, *flags, **options)
        assert list(out.parent.iterdir()) == []
        return message

    return run
