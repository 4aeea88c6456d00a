"""Why a message got its verdict."""

import click

from nbfilter.bayes.decision import Decision
from nbfilter.cli.messages import named_message
from nbfilter.cli.options import Settings, json_option, run_on_store, user_option, with_settings
from nbfilter.cli.output import print_json, print_table
from nbfilter.cli.tables import print_reports, verdict_line
from nbfilter.config.users import Users
from nbfilter.mail.normalization import printable
from nbfilter.operations import sentences
from nbfilter.operations.cases import Case, Cases, TokensGone, decision_for
from nbfilter.operations.journal import Row
from nbfilter.operations.periods import local_time
from nbfilter.operations.search import fields_of
from nbfilter.scanning.explaining import Explanation
from nbfilter.store.opening import Store
from nbfilter.store.scan_records import Copy, ScanRecord


@click.command()
@click.argument("message", type=click.Path())
@click.option("--all", "show_all", is_flag=True, help="List every token, not only the heaviest.")
@user_option
@json_option
@with_settings
def explain(settings: Settings, message: str, show_all: bool, user: str | None, as_json: bool) -> None:
    """Show a verdict, with the tokens and the reports behind it.

    MESSAGE is a file, - for standard input, or the X-Nbfilter-Id, queue id or Message-ID of recent mail.
    For an id, it shows what each recipient got, and then what has changed since.

    \b
    Example:
      nbfilter explain 4Xk2Lq0d9Qz
    """
    config = settings.load()
    resolved_user = user and Users(config.feedback).resolve(user)

    async def work(store: Store) -> Case:
        found, cases = await named_message(store, config, message), Cases(store, config)
        if isinstance(found, ScanRecord):
            if not user or (found.copies and resolved_user in found.users):
                return await cases.of_record(found)
            found = await cases.message_of(found)  # what that user got is not on record
        return await cases.of_message(found, user)

    case = run_on_store(config, work)
    if as_json:
        print_json(_fields(case, resolved_user))
        return
    if case.record:
        _print_delivery(case.record)
        if case.other_scans:
            _heading("Other scans with this Message-ID; `nbfilter find --id` lists all")
            print_table(None, [(each.id, each.verdict, sentences.names(each.users)) for each in case.other_scans])
        _heading("Since then")
        for sentence in case.changes or [f"{TokensGone(case.record)}.".capitalize()]:
            click.echo(printable(sentence))
    else:
        _print_decision(case.now[0].decision)
    if case.reports:
        _heading("Reports of this message, or that decided it")
        print_reports(list(map(Row, case.reports)))
    if case.explanation:
        _print_tokens(case.explanation, show_all)


def _fields(case: Case, user: str | None) -> dict[str, object]:
    def copies(some: list[Copy]) -> list[dict[str, object]]:
        return [{"users": each.users, **each.decision.fields(), **each.decision.causes()} for each in some]

    delivered, explanation = case.record.delivered if case.record else [], case.explanation
    has_reasons = case.record is not None and case.record.copies  # version 0.1.0 recorded none
    decision = decision_for(delivered if has_reasons else case.now or delivered, user)
    fields = (fields_of(case.record) if case.record else {}) | decision.fields() | decision.causes()
    fields |= {"delivered": copies(delivered), "now": copies(case.now), "changes": case.changes}
    fields["other_scans"] = [each.id for each in case.other_scans]
    fields["own_reports"] = [Row(entry).fields() for entry in case.reports]
    bias, score = (explanation.bias, explanation.score) if explanation else (0.0, 0.0)
    return fields | {
        "bias": bias,
        "adjustment": round(decision.score - score, 9),
        "tokens": explanation.evidence if explanation else [],
        "reports": [Row(entry).fields() for entry in explanation.sources] if explanation else [],
        "bias_parts": dict(explanation.parts_of_bias) if explanation else {},
    }


def _heading(text: str) -> None:
    click.secho(f"\n{printable(text)}", bold=True)


def _print_delivery(record: ScanRecord) -> None:
    facts = {
        "Subject": record.subject,
        "From": f"{record.author_name} <{record.author}>" if record.author_name else record.author,
        "Envelope sender": record.envelope_sender * (record.envelope_sender != record.author),
        "Login": record.login,
        "Scanned": local_time(record.time),
        "Ids": " ".join(filter(None, (record.id, record.queue_id, record.message_id))),
        "Other filter": record.other_filter,
        "SMTP reply": "" if record.reply in (None, 250) else str(record.reply),
    }
    print_table(None, [row for row in facts.items() if row[1]])
    for copy in record.delivered:
        _heading(f"As it was decided for {sentences.names(record.with_mailboxes(copy.users))}")
        _print_decision(copy.decision)


def _print_decision(decision: Decision) -> None:
    if decision.has_score:
        click.echo(verdict_line(decision))
    click.echo(printable(sentences.verdict(decision)))
    rows = [(f"  {sentences.part_name(name)}", f"{weight:+.2f}") for name, weight in decision.contributions]
    print_table(None, rows, right=(1,))


def _print_tokens(explanation: Explanation, show_all: bool) -> None:
    _heading("Its tokens, as the shared model weighs them now")
    if "stretch" in explanation.adjustments:
        click.echo("The words are those of the stretch of its text that looks most like spam.")
    rows: list[list[object]] = []
    for group in explanation.groups(show_all):
        rows.append([f"{group.name.capitalize()}: {group.weight:+.2f}", "", "", "", ""])
        for each in group.heaviest:
            name = each.token if show_all else sentences.token_in_words(each.token)
            reports = " ".join(f"#{entry}" for entry in each.entries)
            rows.append([f"  {name[:70]}", each.spam, each.ham, f"{each.weight:+.3f}", reports])
        rows += [[f"  ({name})", "", "", f"{weight:+.3f}", ""] for name, weight in group.rest]
    for name, weight in (*explanation.parts_of_bias, ("shared score", explanation.score)):
        rows.append([sentences.part_name(name).capitalize(), "", "", f"{weight:+.3f}", ""])
    print_table(["Token", "Spam", "Ham", "Weight", "Reports"], rows, right=(1, 2, 3))
    if explanation.sources:
        _heading("The reports that did most for these tokens")
        print_reports(list(map(Row, explanation.sources)))
