"""usage: python -m families {survey,table,sweep,build} ...; scripts/survey runs it."""

import argparse
import json
import os
import shutil
import tempfile
import warnings
from functools import partial
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1", TQDM_DISABLE="1")
warnings.filterwarnings("ignore")

# ruff: noqa: E402 - PyTorch reads those as it loads.
from families import cases, engine, isolation, manual, structure, table
from families.isolation import Result
from families.survey import Survey, convert
from families.tracing import Marks


def build(arguments: argparse.Namespace, case: str) -> Result:
    folder: Path = arguments.work / case / "model"
    if not (folder / "model.safetensors").exists():
        config = cases.config_like(arguments.like) if arguments.like else cases.config_of(case)
        cases.build(config, cases.auto_class_of(cases.type_of(case)), folder)
    return {}


def calibrate(arguments: argparse.Namespace, case: str) -> Result:
    import mxq  # The engines' environment lacks it.

    build(arguments, case)
    out = arguments.work / case / "statistics.safetensors"
    return mxq.calibrate(out.with_name("model"), out, tokens=128, context=8, force=True)


def model_of(arguments: argparse.Namespace, case: str) -> Path:
    """Only transformers builds models, so that all engines get those of one version of it."""
    if arguments.engine == "transformers":
        build(arguments, case)
    return Path(arguments.work, case, "model")


def survey_case(arguments: argparse.Namespace, running: engine.Engine, case: str) -> Result:
    model = model_of(arguments, case)
    original, marks = running.Original(model), Marks(model)
    described = model.with_name("structure.json")
    if arguments.engine == "transformers":
        described.write_text(json.dumps(structure.describe(original.model, marks)))  # type: ignore[attr-defined]
    survey = Survey(
        arguments.mxq, arguments.engine, running, model, json.loads(described.read_text())
    )
    return survey.run(original, marks)


def sweep_case(arguments: argparse.Namespace, running: engine.Engine, case: str) -> Result:
    model = model_of(arguments, case)
    original = running.Original(model)
    results = []
    for flags in arguments.flags or [""]:
        with tempfile.TemporaryDirectory() as out:
            try:
                report = convert(
                    arguments.mxq,
                    model,
                    Path(out),
                    *(each.format(case=model.parent) for each in flags.split()),
                )
                is_served = arguments.engine in report["engines"]
                seen = original.check(Path(out)) if is_served else {}
                results.append({"verdict": "right" if is_served else "not served"} | seen)
            except PermissionError as error:
                results.append({"verdict": "refused", "why": str(error)})
            except Exception as error:
                results.append({"verdict": "broken", "why": isolation.brief(error)})
    return {"results": results}


def cases_of(arguments: argparse.Namespace) -> list[str]:
    if arguments.like:
        return [cases.settings_of(arguments.like)["model_type"]]
    if arguments.cases or arguments.engine == "transformers":
        return arguments.cases or cases.all_cases()
    return sorted(path.parent.name for path in arguments.work.glob("*/structure.json"))


def run_survey(arguments: argparse.Namespace) -> None:
    running = engine.start(arguments.engine)
    work = partial(survey_case, arguments, running)
    for case, result in isolation.run_each(work, cases_of(arguments), arguments.jobs):
        (arguments.work / case).mkdir(parents=True, exist_ok=True)
        (arguments.work / case / f"{arguments.engine}.json").write_text(json.dumps(result))
        ways = [f"{way['formats'][0]} in {way['dialect']}" for way in result.get("ways", [])]
        print(case, result.get("problem") or ", ".join(ways) or "no dialect", flush=True)
    (arguments.work / f"{arguments.engine}.version").write_text(running.VERSION)


def run_sweep(arguments: argparse.Namespace) -> None:
    work = partial(sweep_case, arguments, engine.start(arguments.engine))
    for case, result in isolation.run_each(work, cases_of(arguments), arguments.jobs):
        print(json.dumps({"case": case} | result), flush=True)


def run_builds(arguments: argparse.Namespace) -> None:
    work = partial(calibrate if arguments.calibrate else build, arguments)
    for case, result in isolation.run_each(work, arguments.cases, jobs=1):
        print(case, result.get("problem", "built"))


def write_table(arguments: argparse.Namespace) -> None:
    found = table.gather(arguments.work)
    if arguments.update:
        earlier = json.loads(arguments.table.read_text())
        found["families"] = dict(sorted((earlier["families"] | found["families"]).items()))
    arguments.table.write_text(table.text_of(found))
    if arguments.manual:
        arguments.manual.write_text(manual.with_table(arguments.manual.read_text(), found))


def main() -> None:
    parser = argparse.ArgumentParser("python -m families")
    parser.add_argument("--work", type=Path, required=True, help="keeps models and findings")
    commands = parser.add_subparsers(required=True)
    survey = commands.add_parser("survey", help="learn what an engine loads; transformers first")
    sweep = commands.add_parser("sweep", help="convert as a user would, and load the results")
    sweep.add_argument("--flags", action="append", help="for convert, where {case} is its folder")
    for command, run in (survey, run_survey), (sweep, run_sweep):
        command.add_argument("engine", choices=engine.NAMES)
        command.add_argument("cases", nargs="*", help="model types (default: all)")
        command.add_argument("--like", type=Path, help="a model whose config to shrink")
        command.add_argument("--mxq", default=shutil.which("mxq") or "mxq")
        command.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
        command.set_defaults(run=run)
    joining = commands.add_parser("table", help="join the findings")
    joining.add_argument("table", type=Path)
    joining.add_argument("--update", action="store_true", help="keep its other families")
    joining.add_argument("--manual", type=Path, help="a page that shows the table")
    joining.set_defaults(run=write_table)
    building = commands.add_parser("build", help="only make the tiny models, with transformers")
    building.add_argument("cases", nargs="+")
    building.add_argument("--calibrate", action="store_true", help="and their statistics")
    building.set_defaults(run=run_builds, like=None)
    arguments = parser.parse_args()
    arguments.run(arguments)


main()
