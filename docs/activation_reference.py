"""Write activation-reference.md and its picture from the registry of activations."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ranvier import activations
from ranvier.activations.custom import CustomActivation
from ranvier.reporting.activations import comparison, curves, notes

PAGE = Path(__file__).with_name("activation-reference.md")
PICTURE = PAGE.with_suffix(".png")
AS_CODE = {"Name", "Formula", "Parameters", "Other names"}

TEMPLATE = """\
# Activation reference

<!-- Written by `python docs/activation_reference.py`. Edit the facts beside each formula. -->

[Activation functions](activations.md) says how to call these. `ranvier activations --plot` prints
the first table and draws the picture.

![Each activation function with its derivative]({picture})

## Properties

The figures are for the default parameters, to four digits. A bound may be a limit that the function
never reaches. Zero-centred means that f(-x) = -f(x). A function saturates at the ends of the axis
where its slope tends to zero.

{properties}

## Parameters, uses and problems

{notes}
"""


def built_in() -> list[activations.Activation]:
    everything = map(activations.get, activations.names())
    return [each for each in everything if not isinstance(each, CustomActivation)]


def page() -> str:
    return TEMPLATE.format(
        picture=PICTURE.name,
        properties=table([comparison(each) for each in built_in()]),
        notes=table([{"Name": each.name} | notes(each) for each in built_in()]),
    )


def table(rows: Sequence[Mapping[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0])]
    lines += [[cell(heading, text) for heading, text in row.items()] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def cell(heading: str, text: str) -> str:
    text = text.replace("|", r"\|")
    return f"`{text}`" if text and heading in AS_CODE else text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    curves(built_in()).savefig(PICTURE, dpi=90)
