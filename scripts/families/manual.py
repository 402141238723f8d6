"""Writes the table's engines into the manual."""

from collections import defaultdict
from typing import Any

Entry = dict[str, Any]

_START = "<!-- scripts/survey writes the rest of this page. -->\n"
_TITLES = {"vllm": "vLLM", "transformers": "transformers", "sglang": "SGLang"}
_LETTERS = {"compressed-tensors": "C", "fp8": "F", "modelopt": "M"}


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
    """The dialects in which an engine takes the experts too, if there are any."""
    whole = (w for w in support.get("ways", []) if ".experts.#." not in str(w.get("stays")))
    return " ".join(sorted({_LETTERS[way["dialect"]] for way in whole}))


def _most_first(cells: tuple[str, ...]) -> tuple[object, ...]:
    return [not cell for cell in cells], cells
