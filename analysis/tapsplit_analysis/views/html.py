"""Shows a result as HTML: in sections for the console, as one file, and in a notebook."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from tapsplit_analysis.results import Result
from tapsplit_analysis.views import figures
from tapsplit_analysis.views.bars import Scale
from tapsplit_analysis.views.glossary import GLOSSARY
from tapsplit_analysis.views.outline import DECISIONS, Section, outline
from tapsplit_analysis.views.plots import Panel, Plot

TEMPLATES = Path(__file__).with_name("templates")
STYLESHEET = TEMPLATES / "result.css"


def page(result: Result) -> str:
    """The whole result as one file that loads nothing else."""
    return _render("result_page.html", result=result, sections=outline(result))


def notebook(result: Result) -> str:
    return _render("result_notebook.html", result=result, sections=outline(result))


def fragment(section: Section, csv_link: str = "") -> str:
    """A section, for a page that has the stylesheet and the glossary.

    With `csv_link`, each table links to that address followed by the table's name.
    """
    return _render("result_fragment.html", section=section, csv_link=csv_link)


def equip(environment: Environment) -> None:
    """Give an environment what the macros in `TEMPLATES` need."""
    environment.globals.update(GLOSSARY=GLOSSARY, DECISIONS=DECISIONS, Scale=Scale, drawing=_drawing)
    environment.filters.update(heading=figures.heading, cell=figures.cell, share=figures.share, p_value=figures.p_value)
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.trim_blocks = environment.lstrip_blocks = True


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(loader=FileSystemLoader(TEMPLATES), autoescape=True, undefined=StrictUndefined)
    equip(environment)
    return environment


def _drawing(plot: Plot, panel: Panel) -> Markup:
    from tapsplit_analysis.views.svg import inline_svg

    return Markup(inline_svg(plot, panel))
