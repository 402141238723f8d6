"""Commands, flags and metrics only grow."""

import re
import subprocess

from support.programs import REPOSITORY, program
from support.wire import Metrics

PROMISED = REPOSITORY / "tests" / "fixtures" / "program-names.txt"


def help_of(name, *command):
    return subprocess.check_output([program(name), *command, "--help"], text=True, timeout=60)


def flags(name, *command):
    found = re.findall(r"^  (?:-\w,)?(--[a-z,-]+)", help_of(name, *command), re.MULTILINE)
    return {" ".join([name, *command, flag]) for line in found for flag in line.split(",")}


def test_none_is_lost_and_none_is_unlisted(server):
    commands = re.findall(r"^  ([a-z]+) ", help_of("mxq"), re.MULTILINE)
    commands = set(commands) - {"calibrate", "evaluate"}  # tests/python has theirs.
    names = flags("mxq-server").union(flags("mxq"), *(flags("mxq", each) for each in commands))
    ours = [each for each in Metrics(server).samples if not each.name.startswith("exposer_")]
    names |= {f"{each.name}{{{','.join(sorted(each.labels))}}}" for each in ours}
    promised = set(PROMISED.read_text().splitlines())
    promised -= {each for each in promised if each.startswith(("mxq calibrate", "mxq evaluate"))}
    assert promised - names == set(), "these were promised"
    assert names - promised == set(), f"add these to {PROMISED}"
