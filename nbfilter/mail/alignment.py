"""Decides from the verifiers' results whether the domain in From sent a message."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from nbfilter.mail.addresses import find_forwarded_sender
from nbfilter.mail.authentication import Result, can_mislead_verifiers, find_signing_domains, find_trusted_results
from nbfilter.mail.domains import domain_of, is_tenant, registered_domain
from nbfilter.mail.mime import Part
from nbfilter.tokens import Proof


class Authentication(NamedTuple):
    proof: Proof = "unchecked"
    results: Sequence[Result] = ()
    """Those that can be believed."""


def authenticate(message: Part, author: str, envelope_sender: str, verifiers: Collection[str]) -> Authentication:
    """Return whether `author` is proved. A message that could mislead a verifier is unproved, and not unchecked."""
    if (results := find_trusted_results(message, verifiers)) is None:
        return Authentication()
    if can_mislead_verifiers(message, envelope_sender):
        failures = (result._replace(outcome="fail") if result.outcome == "pass" else result for result in results)
        return Authentication("unproved", list(failures))
    domain = domain_of(author)
    if message.lower_names.count(b"from") != 1 or not domain:
        return Authentication("unproved", results)
    if _is_aligned(results, domain, is_forwarded=bool(find_forwarded_sender(envelope_sender))):
        return Authentication("proved", results)
    if any(_is_temporary_error(result, domain) for result in results):
        return Authentication()
    return Authentication("unchecked" if _lacks_dkim_result(results, domain, message) else "unproved", results)


def has_dmarc_failure(results: Sequence[Result]) -> bool:
    return any(result[:2] == ("dmarc", "fail") for result in results)


def _is_aligned(results: list[Result], domain: str, is_forwarded: bool) -> bool:
    """As DMARC does, with relaxed alignment, even where `domain` publishes no policy."""
    if has_dmarc_failure(results):
        return False
    # A forwarder's SPF passes for whatever it forwards, and DMARC passes for a signature of any other tenant.
    methods = ("dkim",) if is_forwarded else ("dkim", "spf") if is_tenant(domain) else ("dkim", "spf", "dmarc")
    return any(
        registered_domain(result.domain) == domain if result.domain else result.method == "dmarc"
        for result in results
        if result.outcome == "pass" and result.method in methods
    )


def _is_temporary_error(result: Result, domain: str) -> bool:
    """Return whether `result` is of a check that could have proved `domain`. A sender can make any other fail."""
    is_relevant = registered_domain(result.domain) == domain if result.domain else result.method in ("dkim", "dmarc")
    return result.outcome == "temperror" and is_relevant


def _lacks_dkim_result(results: list[Result], domain: str, message: Part) -> bool:
    """OpenDKIM writes none after a DNS failure. That excuses a DMARC failure only if `domain` alone has signed."""
    if any(result.method == "dkim" for result in results):
        return False
    signing_domains = set(map(registered_domain, find_signing_domains(message)))
    return signing_domains == {domain} or not has_dmarc_failure(results)
