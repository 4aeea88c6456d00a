"""Measure the filter on labelled mail, and choose thresholds from the result."""

import asyncio
import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click

from nbfilter.cli.options import ManyPaths, Settings, json_option, run_on_store, with_settings
from nbfilter.cli.output import print_json, print_table, progress
from nbfilter.config.schema import Config
from nbfilter.errors import NbfilterError
from nbfilter.evaluation import corpus, tuning
from nbfilter.evaluation.figures import describe, figures
from nbfilter.evaluation.replay import Habits, Result, Site, replay
from nbfilter.mailboxes.files import expand, read_index
from nbfilter.policy.decisions import Policy
from nbfilter.store.opening import Store
from nbfilter.tokens import OPPOSITE, Label


@dataclass
class _Mail:
    index: Path | None
    spam: tuple[str, ...]
    ham: tuple[str, ...]

    def __post_init__(self) -> None:
        if bool(self.index) == bool(self.spam or self.ham) or bool(self.spam) != bool(self.ham):
            raise click.UsageError("give an INDEX, or both --spam PATH and --ham PATH")

    def samples(self, config: Config) -> Iterator[corpus.Sample]:
        index, reader = self.index, config.reader()
        paths: list[tuple[Label, str]] = [("spam", path) for path in expand(self.spam)]
        paths += [("ham", path) for path in expand(self.ham)]
        with progress("Scoring", lambda: len(read_index(index)) if index else 0) as advance:
            for sample in corpus.from_index(index, reader) if index else corpus.from_mailboxes(paths, reader):
                advance(1)
                yield sample


def _labelled_mail(command: Callable[..., None]) -> Callable[..., None]:
    for label in ("ham", "spam"):
        help_ = f"A mailbox of {label}, in place of an index."
        command = click.option(f"--{label}", metavar="PATH", multiple=True, type=click.Path(), help=help_)(command)
    return click.argument("index", required=False, type=click.Path(path_type=Path))(command)


def _share_option(name: str, default: float, help_: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    kind = click.FloatRange(0, 1)
    return click.option(name, metavar="SHARE", type=kind, default=default, show_default=bool(default), help=help_)


@click.command("eval", cls=ManyPaths)
@_labelled_mail
@click.option("--scores", type=click.Path(path_type=Path), help="Write `LABEL SCORE` for each message here.")
@click.option("--report", type=click.Path(path_type=Path), help="Write an HTML page with plots and the worst mistakes.")
@click.option("--delay", metavar="N", type=click.IntRange(0), default=0, help="Feedback comes N messages late.")
@click.option("--only-errors", is_flag=True, help="Once there are verdicts, only mistakes get feedback.")
@_share_option("--wrong", 0, "This share of labels is wrong.")
@click.option("--users", metavar="N", type=click.IntRange(0), default=0, help="Play a site with this many users.")
@click.option("--first", metavar="N", type=click.IntRange(0), default=0, help="Import this many first, unjudged.")
@_share_option("--report-ham", 0.8, "Users report this share of their junked good mail.")
@_share_option("--report-spam", 0.5, "Users report this share of their missed spam.")
@_share_option("--kept-ham", 0, "Users keep this share of their good mail, and the operator imports it.")
@_share_option("--kept-spam", 0, "Users keep this share of their missed spam, so it is imported as good.")
@click.option("--shuffle", is_flag=True, help="Replay all but the first in a random order.")
@click.option("--seed", type=int, default=0, help="Chooses the order, the users, and which labels are wrong.")
@json_option
@with_settings
def evaluate(
    settings: Settings,
    index: Path | None,
    spam: tuple[str, ...],
    ham: tuple[str, ...],
    scores: Path | None,
    report: Path | None,
    shuffle: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Replay labelled mail from an empty model: score, then learn.

    INDEX has `spam PATH` or `ham PATH` on each line. Mailboxes are merged by date. The live model is not touched.
    With --users, only their reports of mistakes teach, through the daemon's validation and personal layers.

    \b
    Examples:
      nbfilter eval corpus/index --report report.html
      nbfilter eval --spam junk.mbox --ham inbox.mbox --only-errors --delay 50
      nbfilter eval corpus/index --users 20 --first 1000 --delay 20 --shuffle
    """
    config, mail = settings.load(), _Mail(index, spam, ham)
    for output in filter(None, (scores, report)):
        if not output.parent.is_dir():
            raise NbfilterError(f"cannot write {output}: its folder does not exist")
    reported, kept = ({label: options.pop(f"{name}_{label}") for label in OPPOSITE} for name in ("report", "kept"))
    habits, site, samples = Habits(reported=reported, kept=kept, **options), Site(config), mail.samples(config)
    if shuffle:
        samples = corpus.shuffled_after(samples, habits.first, habits.seed)
    results = asyncio.run(replay(samples, site, habits))
    found = figures(results, site.reports)
    if scores:
        scores.write_text("".join(f"{result.label} {result.score!r}\n" for result in results))
    if report:
        from nbfilter.evaluation.report import render

        page = render(str(index or ", ".join(spam + ham)), results, Policy(config).thresholds.tag)
        report.write_text(page, "utf-8", "replace")
    if as_json:
        print_json(found)
    else:
        print_table(None, describe(found))


def _budget(text: str) -> float:
    with contextlib.suppress(ValueError, ZeroDivisionError):
        # Only a comma that groups thousands: 0,1% must not be read as 1%.
        lost, *out_of = re.split(r"/|:| in ", re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.lower()))
        share = float(lost.strip().removesuffix("%")) / (100 if "%" in lost else float(out_of[0]) if out_of else 1)
        if 1e-9 < share < 0.5 and len(out_of) < 2 and not text.startswith("0,"):
            return share
    raise click.BadParameter("write the share of good mail that may be lost, such as 1/1000, 0.1% or 0.001")


@click.command(cls=ManyPaths)
@_labelled_mail
@click.option("--budget", metavar="SHARE", type=_budget, default="1/1000", help="Good mail that may be lost: 1/1000.")
@click.option("--replay", "from_empty", is_flag=True, help="Replay from an empty model instead of asking the live one.")
@json_option
@with_settings
def tune(
    settings: Settings,
    index: Path | None,
    spam: tuple[str, ...],
    ham: tuple[str, ...],
    budget: float,
    from_empty: bool,
    as_json: bool,
) -> None:
    """Print the thresholds that keep lost mail within a budget.

    The live model scores the mail that it has not learned. If it is untrained, or has learned most of this
    mail, the mail is replayed from an empty model as by `eval`.

    \b
    Example:
      nbfilter tune --spam junk.mbox --ham inbox.mbox --budget "1 in 1,000"
    """
    config, mail = settings.load(), _Mail(index, spam, ham)

    async def ask_live_model(store: Store) -> list[Result]:
        if Policy(config).shortfall((await store.model.state()).totals):
            return []
        unseen, known = await tuning.score_unseen(store, mail.samples(config), config)
        return unseen if len(unseen) > known else []

    results = [] if from_empty else run_on_store(config, ask_live_model)
    method = "the live model, on mail that it has not learned" if results else "a replay from an empty model"
    tuned = tuning.tune(results or asyncio.run(replay(mail.samples(config), Site(config), Habits())), budget)
    unsure_above = min(config.policy.unsure_above, tuned.tag_above)
    if as_json:
        print_json({**asdict(tuned), "unsure_above": unsure_above, "method": method})
        return
    click.echo(
        f"# By {method}:\n"
        f"# {tuned.ham_lost} of {tuned.ham:,} good messages lost, {tuned.spam_caught:.1%} of spam caught.\n"
        f"# With 95% confidence, at most 1 good message in {int(1 / tuned.ham_lost_bound):,} is lost.\n"
        f"[policy]\nunsure_above = {unsure_above!r}\ntag_above = {tuned.tag_above!r}"
    )
