"""Writes the table's engines into the manual."""

from collections import defaultdict
from typing import Any

Entry = dict[str, Any]

_START = "<!-- scripts/survey writes the rest of this page. -->\n"
_TITLES = {"vllm": "vLLM", "transformers": "transformers", "sglang": "SGLang"}
_FORMATS = ["mxfp8", "mxfp4", "nvfp4", "fp8-channel", "fp8-block"]


def with_table(page: str, table: Entry) -> str:
    by_cells = defaultdict(list)
    for model_type, family in table["families"].items():
        engines = family.get("engines", {})
        by_cells[tuple(_cell(engines.get(name, {})) for name in _TITLES)].append(f"`{model_type}`")
    titles = (f"{title} {table['engines'][name]['version']}" for name, title in _TITLES.items())
    rows = [(*titles, "`model_type`"), ("---",) * 4]
    rows += [(*cells, ", ".join(by_cells[cells])) for cells in sorted(by_cells, key=_most_first)]
    lines = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return page[: page.index(_START)] + _START + "\n" + lines


def _cell(support: Entry) -> str:
    """The formats in which an engine takes the experts too, if there are any."""
    whole = (w for w in support.get("ways", []) if ".experts.#." not in str(w.get("stays")))
    taken = {name for way in whole for name in way["formats"]}
    lacking = [name for name in _FORMATS if name not in taken]
    if len(lacking) < len(taken):
        return f"all but {', '.join(lacking)}" if lacking else "all"
    return ", ".join(name for name in _FORMATS if name in taken)


def _most_first(cells: tuple[str, ...]) -> tuple[object, ...]:
    return [not cell for cell in cells], cells
