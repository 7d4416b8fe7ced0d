"""Renders a Jinja template. Values are escaped, and a Content-Security-Policy blocks all requests."""

from __future__ import annotations

from pathlib import Path

import jinja2

from auxnav.local_eval import palette
from auxnav.local_eval.reporting.number_formats import format_interval, format_score
from auxnav.local_eval.summary import describe_sampling_unit
from auxnav.tasks.measures import SCORE_TITLES


def render_page(template_name: str, **variables: object) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(palette=palette, score_titles=SCORE_TITLES)
    environment.filters.update(
        describe_sampling_unit=describe_sampling_unit,
        format_count="{:,}".format,
        format_interval=format_interval,
        format_score=format_score,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    text = environment.get_template(template_name).render(variables)
    return text.encode(errors="replace")  # A file name need not be valid Unicode.
