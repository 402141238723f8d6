import json
import os
import subprocess
import sys

import pytest

from support.programs import BUILD_DIR, REPOSITORY, program


@pytest.fixture(scope="session")
def python_with():
    """python_with(engine, *arguments) gives what that engine's Python printed."""

    def run(engine, *arguments):
        python = (
            sys.executable if engine == "transformers" else BUILD_DIR / "venv/engines/bin/python"
        )
        env = os.environ | {"PYTHONPATH": str(REPOSITORY / "scripts")}
        return subprocess.check_output([python, *arguments], env=env, text=True)

    return run


@pytest.fixture(scope="session")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("families")


@pytest.fixture(scope="session")
def sweep(python_with, work):
    """sweep(engine, cases, *calls) converts each case with each call's flags, and has the engine
    load what mxq says that it will. Cases that it cannot load unquantized are left out."""

    def families(engine, *arguments):
        return python_with(engine, "-m", "families", "--work", work, *arguments)

    def run(engine, cases, *calls):
        if any("--calibration" in call for call in calls):
            families("transformers", "build", "--calibrate", *cases)
        elif engine != "transformers":
            families("transformers", "build", *cases)
        flags = [f"--flags={call}" for call in calls]
        printed = families(engine, "sweep", engine, *cases, "--mxq", program("mxq"), *flags)
        rows = [json.loads(line) for line in printed.splitlines() if line.startswith('{"case"')]
        return {row["case"]: row["results"] for row in rows if "results" in row}

    return run
