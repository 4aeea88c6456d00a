"""The worked example of docs/classifier.md, through the real tokenizer and a real Redis."""

import pytest

from support.mail import message

SPAM = ["お金当選無料", "当選無料クリック", "お金クリック当選"]
HAM = ["会議資料送付", "明日会議時間", "資料確認お願い"]


@pytest.fixture
def textbook(nbfilter):
    nbfilter.configure(model="textbook")
    nbfilter.learn("spam", [message(text, subject="") for text in SPAM])
    nbfilter.learn("ham", [message(text, subject="", charset="iso-2022-jp") for text in HAM])
    return nbfilter


def test_the_worked_example(textbook):
    expected = pytest.approx(0.015 / (0.015 + 0.00125))
    assert textbook.json("status")["tokens"] == 11
    assert textbook.score(message("当選クリック", subject=""))["probability"] == expected
    assert textbook.score(message("当選クリック unknown words", subject=""))["probability"] == expected


def test_every_occurrence_counts(textbook):
    textbook.learn("spam", [message("当選当選", subject="")])
    # Spam now has 4 messages of 7 and 11 words, 5 of them 当選.
    spam, ham = 4 / 7 * (6 / 22) ** 2, 3 / 7 * (1 / 20) ** 2
    assert textbook.score(message("当選", subject="当選"))["probability"] == pytest.approx(spam / (spam + ham))


def test_a_store_keeps_to_its_model(textbook):
    assert "holds the textbook model" in textbook.run("score", "-", "--model", "default", stdin=message(), status=78)


def test_a_missing_dictionary_is_a_clear_error(nbfilter, tmp_path):
    (tmp_path / "fugashi.py").write_text("raise ImportError")
    assert "`ja` extra" in nbfilter.run(
        "score", "-", "--model", "textbook", status=78, env={"PYTHONPATH": str(tmp_path)}
    )
