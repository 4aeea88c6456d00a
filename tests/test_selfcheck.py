"""The model says when it is unfit, and for which mail."""

import pytest

from nbfilter.features.kinds import kind_of
from nbfilter.features.parsing import MessageParser
from support.clients import send
from support.mail import HAM, JAPANESE_HAM, SPAM, header, message, unique
from support.system import wait_for

HTML, BULK = "Content-Type: text/html; charset=utf-8\n", "List-Unsubscribe: <https://shop.test/leave>\n"


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (HAM, "Latin plain"),
        (JAPANESE_HAM, "Japanese plain"),
        (message("<p>Grüße für März, schöne Tage</p>", headers=HTML), "Latin HTML"),
        (message("<p>本周的优惠商品，请点击查看。</p>", headers=HTML + BULK), "Chinese HTML bulk"),
        (message("Скидки на все товары этой недели", headers=BULK), "Cyrillic plain bulk"),
        (message("I agree.", headers=f"{BULK}List-Post: <mailto:talk@list.test>\n"), "Latin plain"),
    ],
)
def test_kinds(data, kind):
    assert kind_of(MessageParser("default").read(data).tokens) == kind


def page(number):
    """Of a kind that the sample mail lacks."""
    return message(f"<p>Garden notes, issue {number}</p>", "Notes", "news@garden.test", HTML)


def test_a_kind_with_no_good_mail_is_named_and_is_not_rejected_until_some_is_learned(trained, hop):
    pitch = SPAM.replace(b"text/plain", b"text/html")
    trained.run("learn", "--spam", "-", stdin=pitch)
    port = trained.serve("smtp", "http", next_hop__smtp=hop.address, policy__reject_above=0.95).ports["smtp"]
    assert send(port, SPAM).startswith("550")
    assert all(send(port, unique(pitch)).startswith("250") for _ in range(10))
    assert header(hop.deliveries[-1].data, "X-Spam-Flag") == "YES"
    wait_for(lambda: trained.json("status")["unfamiliar_kinds"])
    assert "Latin HTML: 10 messages this week, 0 good ones learned" in trained.run("doctor", status=1)
    assert 'nbfilter_unfamiliar_messages{kind="Latin HTML"} 10.0' in trained.get("/metrics")[1]
    assert "Latin HTML" in trained.get("/", Authorization=f"Bearer {trained.run('token').strip()}")[1]
    trained.learn("ham", map(page, range(10)))
    assert send(port, pitch).startswith("550")
    assert trained.json("status")["unfamiliar_kinds"] == []


def test_a_model_that_misjudges_its_own_examples_says_so_and_rebuild_mends_it(trained, redis_server):
    assert trained.json("status")["known_mail"]["ham_tagged"] == 0
    counts = f"{{{trained.settings['redis__prefix']}:model}}:counts"
    redis_server.client.hset(counts, mapping=dict.fromkeys(["to:staff", "to:org", "to:example"], "9000000 0 0 0"))
    [check] = [row for row in trained.rows("doctor", status=1) if row["name"] == "known mail"]
    assert (check["state"], "rebuild" in check["fix"]) == ("broken", True)
    assert "nbfilter_known_mail_misjudged 1.0" in trained.serve("http").get("/metrics")[1]
    trained.run("rebuild", "--yes")
    assert "nbfilter_known_mail_misjudged 0.0" in trained.get("/metrics")[1]
