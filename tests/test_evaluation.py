import mailbox
import random
import tomllib

import pytest

from nbfilter.bayes.models import probability
from nbfilter.demo.samples import samples
from nbfilter.errors import NbfilterError
from nbfilter.evaluation.figures import figures
from nbfilter.evaluation.replay import Result
from nbfilter.evaluation.tuning import tune
from support import corpus
from support.clients import SENDER, Milter
from support.mail import SPAM, message


@pytest.fixture
def index(tmp_path):
    rows = [(label, each.as_bytes()) for label in ("spam", "ham") for each in samples(label)[15:35]]
    rows += [rows[0], ("ham", rows[1][1]), ("spam", message(subject="<script>alert(1)</script>"))]
    random.Random(0).shuffle(rows)
    for number, (_, data) in enumerate(rows):
        (tmp_path / str(number)).write_bytes(f"Return-Path: <{SENDER}>\n".encode() + data)
    (tmp_path / "index").write_text("".join(f"{label} {number}\n" for number, (label, _) in enumerate(rows)))
    return tmp_path / "index"


def scores(nbfilter, *words):
    nbfilter.run("eval", *words, "--scores", nbfilter.folder / "scores")
    return [(line.split()[0], float(line.split()[1])) for line in (nbfilter.folder / "scores").read_text().splitlines()]


def test_eval_gives_the_scores_of_a_site_in_the_daemon_and_leaves_the_live_model_alone(nbfilter, index):
    nbfilter.configure(policy__min_training=3, feedback__spam_addresses=["spam@x"], feedback__ham_addresses=["ham@x"])
    replayed = scores(nbfilter, index, "--users", 1, "--first", 10, "--report-ham", 1, "--report-spam", 1)
    assert nbfilter.json("status")["journal_entries"] == 0
    lines = index.read_text().splitlines(keepends=True)
    index.write_text("".join(lines[:10]))
    nbfilter.run("learn", "--index", index)
    with Milter(nbfilter.serve("milter").ports["milter"]) as milter:
        for label, name in map(str.split, lines[10:]):
            data = (index.parent / name).read_bytes()
            if any(b"X-Spam-Flag" in reply for reply in milter.send(data, ["a@x"])) != (label == "spam"):
                milter.send(b"Resent-From: a@x\r\n" + data, [f"{label}@x"], macros=b"{auth_authen}\0a@x\0")
    assert len(nbfilter.events("report")) > 2
    assert [event["score"] for event in nbfilter.events("message")] == [round(score, 3) for _, score in replayed]


def test_users_habits(nbfilter, index):
    nbfilter.configure(policy__min_training=3)
    prompt = scores(nbfilter, index)
    late = scores(nbfilter, index, "--delay", 5)
    assert len({score for _, score in late[:6]}) == 1 != len({score for _, score in late[:7]})
    assert scores(nbfilter, index, "--only-errors") != prompt
    assert (
        nbfilter.json("eval", index, "--wrong", 1)["one_minus_roca"]
        > 50
        > nbfilter.json("eval", index)["one_minus_roca"]
    )


def test_mailboxes_are_merged_by_arrival(nbfilter, tmp_path):
    for label, days in (("spam", (4, 2)), ("ham", (1, 3))):
        box = mailbox.mbox(tmp_path / label)
        for day in days:
            box.add(
                message(f"day {day}", headers=f"Received: by mx; {day} Jan 2027 10:00 +0000\nDate: 1 Jan 1999 0:00\n")
            )
        box.close()
    labels = [label for label, _ in scores(nbfilter, "--spam", tmp_path / "spam", "--ham", tmp_path / "ham")]
    assert labels == ["ham", "spam", "ham", "spam"]


def test_the_report_has_plots_and_treats_subjects_as_text(nbfilter, index, tmp_path):
    nbfilter.configure(policy__min_training=1)
    nbfilter.run("eval", index, "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("<svg") == 4
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def results(spam, ham):
    return [Result("", label, score, "ham", "") for label, scores in (("spam", spam), ("ham", ham)) for score in scores]


def test_ranking_figures_by_hand():
    found = figures(results(spam=[1, 3], ham=[0, 1]))  # of four pairs, one is tied
    assert (found.one_minus_roca, found.missed_at_ham_lost_1) == (12.5, 50)


def test_the_tuned_threshold_keeps_its_promise():
    chance, broken = random.Random(0), 0
    for _ in range(200):
        tuned = tune(results([9], [chance.uniform(0, 1) for _ in range(1000)]), 0.01)
        assert (tuned.ham_lost <= 4, tuned.ham_lost_bound <= 0.01) == (True, True)
        broken += tuned.tag_above < probability(0.99)
    assert 0 < broken <= 10
    with pytest.raises(NbfilterError, match=r"takes 2,995 good messages .* there are 2,994"):
        tune(results([9], [0] * 2994), 0.001)


def test_tune_prints_settings_or_says_how_much_ham_it_needs(trained, index, tmp_path):
    assert "takes 2,995" in trained.run("tune", index, "--budget", "1 in 1,000", status=1)
    (tmp_path / "spam").write_bytes(SPAM)
    (tmp_path / "ham").mkdir()
    for number, sample in enumerate(corpus.of_class(corpus.load(), "ham")[:200]):
        (tmp_path / "ham" / str(number)).write_bytes(corpus.on_the_wire(sample.name))
    output = trained.run("tune", "--spam", tmp_path / "spam", "--ham", tmp_path / "ham", "--budget", "5%")
    trained.configure(**{f"policy__{key}": value for key, value in tomllib.loads(output)["policy"].items()})
    lost = sum(row["verdict"] == "spam" for row in trained.rows("score", tmp_path / "ham"))
    assert "the live model" in output
    assert f"# {lost} of 200 good messages lost" in output
