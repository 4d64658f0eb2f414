"""The one Jinja environment."""

from __future__ import annotations

from functools import cache
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from epic.support.files import data_directory


@cache
def _environment() -> Environment:
    return Environment(
        loader=FileSystemLoader(data_directory("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        optimized=False,  # Folding constants costs more than it saves, since a template is rendered about once.
    )


def render(template: str, **variables: Any) -> str:
    return _environment().get_template(template).render(variables)
