"""A run as one HTML page with its plots."""

from collections.abc import Sequence

import jinja2

from nbfilter.evaluation import plots
from nbfilter.evaluation.figures import describe, figures
from nbfilter.evaluation.replay import Result
from nbfilter.mail.normalization import printable

_WORST = 15


def render(title: str, results: Sequence[Result], tag_score: float) -> str:
    def worst(label: str, sign: int) -> list[Result]:
        judged = [each for each in results if each.label == label and each.verdict != "untrained"]
        return sorted(judged, key=lambda each: sign * each.score)[:_WORST]

    pages = jinja2.Environment(loader=jinja2.PackageLoader("nbfilter.evaluation", "."), autoescape=True)
    pages.filters["printable"] = printable
    return pages.get_template("report.html").render(
        title=title,
        figures=describe(figures(results)),
        plots=plots.plots(results, tag_score),
        width=plots.WIDTH,
        height=plots.HEIGHT,
        mistakes={"Ham that scored highest": worst("ham", -1), "Spam that scored lowest": worst("spam", 1)},
    )
