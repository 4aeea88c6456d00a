"""A daemon with users who receive mail and report it."""

from support.clients import ALICE, send
from support.mail import message

TO_SPAM, TO_HAM = "spam@example.org", "ham@example.org"
ADDRESSES = {"feedback__spam_addresses": [TO_SPAM], "feedback__ham_addresses": [TO_HAM]}


class Office:
    def __init__(self, nbfilter, hop, **settings):
        self.nbfilter, self.hop = nbfilter, hop
        self.ports = nbfilter.serve("smtp", "submission", next_hop__smtp=hop.address, **ADDRESSES, **settings).ports

    def receive(self, data, user=ALICE):
        assert send(self.ports["smtp"], data, [user]).startswith("250")
        return self.hop.deliveries[-1].data

    def report(self, data, to=TO_SPAM, user=ALICE, also=()):
        return send(self.ports["submission"], data, [to, *also], user)

    def counts(self, word):
        [row] = [
            each for each in self.nbfilter.json("explain", "-", stdin=message(word))["tokens"] if each["token"] == word
        ]
        return row["spam"], row["ham"]
