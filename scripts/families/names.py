"""Keys: the names that the table gives to modules, whatever the layer and the model's class."""

import re
from collections.abc import Collection

NUMBER = re.compile(r"(?:^|(?<=\.)|(?<=\.expert_))\d+(?=\.|$)")


def unwrapped(name: str, wrappers: Collection[str]) -> str:
    """Without the words that come and go with the class, such as "model" and "language_model"."""
    words = name.removesuffix(".weight").split(".")
    while len(words) > 1 and words[0] in wrappers:
        del words[0]
    return ".".join(words)


def key_of(name: str, wrappers: Collection[str]) -> str:
    return NUMBER.sub("#", unwrapped(name, wrappers))


def template_of(name: str, stored: str) -> str:
    """`name`, with "#" for each number that it takes from `stored`, in their order."""
    numbers = NUMBER.findall(stored)

    def replace(number: re.Match[str]) -> str:
        if numbers[:1] == [number[0]]:
            del numbers[0]
            return "#"
        numbers.clear()
        return number[0]

    return NUMBER.sub(replace, name)


def prefixes_of(name: str) -> list[str]:
    words = name.split(".")
    return [".".join(words[: end + 1]) for end in range(len(words))]
