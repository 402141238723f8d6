import pytest

from support import tensors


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
def refuse(embedded, out):
    """refuse(command, input, *flags) gives the message of a call that fails and writes nothing."""

    def run(command, source, *flags, mxq=embedded, **options):
        message = mxq.error(command, source, out, *flags, **options)
        assert list(out.parent.iterdir()) == []
        return message

    return run
