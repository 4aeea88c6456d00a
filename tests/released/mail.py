"""The mail in the pinned stores, all of it invented. Never change it."""

from support.mail import message

_THINGS = ["boiler", "roof", "printer", "van", "lift", "garden", "kitchen", "archive", "fence", "lobby"]
_PRIZES = ["watch", "cruise", "loan", "fortune", "voucher", "diamond", "bonus", "pension", "jackpot", "villa"]


def note(number):
    thing = _THINGS[number % 10]
    text = f"Hello, please let me know today if you can look at the {thing}. Your ticket is {number}. Thank you."
    return message(text, f"About the {thing}", f"staff{number % 7}@office.test", "X-Mailer: Postbox\n")


def offer(number):
    prize = _PRIZES[number % 10]
    text = f"Hello, please let me know today if you can claim your {prize}. Winner {number}, pay the fee. Thank you."
    return message(text, f"About your {prize}", f"agent{number}@lucky.test", "X-Mailer: Postbox\n")


FOLDED = [note(number) for number in range(20)]
HAM = [note(number) for number in range(20, 60)]
FILLER = [b"Subject: backup %d\r\n\r\nnightly job ok\r\n" % number for number in range(1000)]
SPAM = [offer(number) for number in range(55)]

SHARED = message(
    "無料の当選金をお受け取りください。手数料が必要です。", "ご当選", "prize@kuji.test", charset="iso-2022-jp"
)
HELD = b"From: cron@office.test\r\nSubject: backup 7\r\n\r\nnightly job ok\r\n"
PERSONAL = message("Tulips and roses are on sale this week at the nursery.", "Garden news", "news@garden.test")

PROBES = {"ham": note(100), "spam": offer(100), "filler": b"Subject: backup 5000\r\n\r\nnightly job ok\r\n"}


# Only the store of 22d35ff has the mail from here on.
def make_unrelated_message(name):
    """Return a message whose sender and words occur in no other."""
    return message(" ".join(f"{name}{index}" for index in range(30)), f"About {name}", f"news@{name}.test")


OVERRIDDEN, DISPUTED, DROPPED, RELEASED, OVER_QUOTA = map(
    make_unrelated_message, ["overridden", "disputed", "dropped", "released", "overquota"]
)
OUTVOTED = [make_unrelated_message(f"outvoted{letter}") for letter in "abcd"]
MAILBOXES = {
    "alice": {"": [note(200), note(201), make_unrelated_message("heirloom")], ".Junk": [offer(200)]},
    "bob": {"": [note(202), note(203)], ".Junk": [offer(201), offer(202)]},
}


def write_site(site_directory):
    """Write MAILBOXES as Maildirs of example.org under `site_directory`, with every message marked as seen."""
    for user, folders in MAILBOXES.items():
        for folder, messages in folders.items():
            directory = site_directory / "example.org" / user / "Maildir" / folder / "cur"
            directory.mkdir(parents=True)
            for index, data in enumerate(messages):
                (directory / f"{1_700_000_000 + index}.{user}{folder}:2,S").write_bytes(data)
    return site_directory
