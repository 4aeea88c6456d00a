"""Switches off one mechanism at a time: python -m benchmarks.ablation [--only NAME] [--suite NAME] INDEX...

The suite `sites` prints each measure as a ratio to the unchanged model's, by geometric mean over the corpora:

    lopsided     the cost of a site that starts from the corpus's first 1,000 messages
    mixed        the same from 300 random messages
    nightly      the same with a nightly import of users' mailboxes
    imbalance    the cost after importing ten times as much of one class as of the other, one class at a time
    ranking      (1-ROCA)% when every message is learned, and 2% of the labels are wrong
    calibration  the calibration error of the mixed site

The suite `abuses` prints the points that each abuse by one user adds to other users' error rates, on the first INDEX,
which must have 5,000 messages.
"""

import argparse
import asyncio
import contextlib
import gc
import multiprocessing
import random
from functools import partial
from statistics import fmean, geometric_mean
from unittest import mock

from nbfilter.bayes.parameters import PARAMETERS
from nbfilter.config.schema import Config
from nbfilter.evaluation.figures import figures
from nbfilter.evaluation.replay import Habits, Site, replay
from nbfilter.tokens import OPPOSITE
from support import corpus
from support.abuses import ABUSES, abuse

NEVER = 10**9
# Users open 90% of their ham and file a fifth of that. They open 40% of the missed spam, and delete half of that.
MAILBOX_USE = {"opened": {"ham": 0.9, "spam": 0.2}, "filed": 0.2}

# For each mechanism, the parameter values or the replacements of functions that switch it off.
ABLATIONS = {
    "nothing": {},
    "windows": {"window_penalty": NEVER},
    "calibration": {"calibration_slope": 0},
    "class-size bias": {"bias_slopes": {"spam": 0, "ham": 0}},
    "correction margins": {"correction_margins": {"spam": 7.8, "ham": 7.8}},
    "correction weight": {"max_correction_weight": 7},
    "boost": {"max_boost": 1},
    "uniform prefix": {"uniform_prefix": NEVER},
    "holdout margin": {"holdout_margins": {"spam": -NEVER, "ham": -NEVER}},
    "kept margin": {"kept_margin": 7.8},
    "opened spam check": {"nbfilter.moderation.validation._is_widely_kept": mock.AsyncMock(return_value=True)},
    "threatened replays": {"threatened_replays": 0},
    "replay epochs": {"max_replay_epochs": 0},
    "user share": {"user_share": NEVER},
    "impact test": {"nbfilter.moderation.validation.is_harmful": lambda *_: False},
    "audit": {"audit_shift": NEVER, "nbfilter.moderation.audit.find_harmful_label": lambda *_: None},
    "audit small sample": {"mature_ham_count": 1},
    "audit new category": {"max_added_spam_errors_new": 0.14},
    "objections": {"objection_window": 0},
}


@contextlib.contextmanager
def apply_changes(changes):
    with contextlib.ExitStack() as stack:
        for name, value in changes.items():
            stack.enter_context(mock.patch(name, value) if "." in name else mock.patch.object(PARAMETERS, name, value))
        yield


async def simulate_site(mail, scenario, seed):
    """Return the results of one site: `scenario` is "lopsided", "mixed" or "nightly"."""
    first, rng = 1000 if "lopsided" in scenario else 300, random.Random(seed)
    if len(mail) < 2 * first:
        first = len(mail) // 2
    mail = mail if "lopsided" in scenario else rng.sample(mail, len(mail))
    mail = mail[:first] + rng.sample(mail[first:], min(len(mail) - first, 2000))
    habits = Habits(delay=20, seed=seed, first=first, users=20, **(MAILBOX_USE if "nightly" in scenario else {}))
    return await replay(mail, Site(Config()), habits)


async def measure_abuse(mail, generate_reports):
    """Return the points that one user adds to the ham and spam error rates."""
    site, own_mail = await corpus.trained(mail[:2000]), mail[2000:3700]
    before = await corpus.measure(site, mail[3700:])
    await abuse(site, generate_reports, corpus.of_class(own_mail, "ham"), corpus.of_class(own_mail, "spam"))
    after = await corpus.measure(site, mail[3700:])
    return after.ham_flagged - before.ham_flagged, after.spam_missed - before.spam_missed


async def simulate_imbalance(mail, major_label):
    half = len(mail) // 2
    major = corpus.of_class(mail[:half], major_label)[:1000]
    minor = corpus.of_class(mail[:half], OPPOSITE[major_label])[: max(len(major) // 10, 50)]
    return await corpus.measure(await corpus.trained(major, minor), mail[half:])


async def measure_corpus(mail, seed_count):
    measures = {}
    for scenario in ("lopsided", "mixed", "nightly"):
        runs = [figures(await simulate_site(mail, scenario, seed)) for seed in range(seed_count)]
        measures[scenario] = fmean(run.cost or 0 for run in runs)
        if scenario == "mixed":
            calibration_error = fmean(run.calibration_error or 0 for run in runs)
    shuffled = random.Random(0).sample(mail, len(mail))
    measures["imbalance"] = fmean([(await simulate_imbalance(shuffled, label)).cost or 0 for label in OPPOSITE])
    measures["ranking"] = figures(await replay(shuffled[:2500], Site(Config()), Habits(wrong=0.02))).one_minus_roca
    return measures | {"calibration": calibration_error}


def run_sites(name, options):
    with apply_changes(ABLATIONS[name]):
        return [asyncio.run(measure_corpus(corpus.load(index), options.seeds)) for index in options.indexes]


def run_abuses(name, options):
    with apply_changes(ABLATIONS[name]):
        harms = {
            reports.__name__: asyncio.run(measure_abuse(corpus.load(options.indexes[0]), reports)) for reports in ABUSES
        }
    return ", ".join(f"{abuse_name} {ham:+.1f} / {spam:+.1f}" for abuse_name, (ham, spam) in harms.items())


def format_ratios(by_corpus, baseline):
    """A small term is added to both sides, so that a corpus with almost no errors does not dominate."""
    ratios = {}
    for measure in baseline[0]:
        term = 0.05 if measure in ("ranking", "calibration") else 5
        pairs = zip(by_corpus, baseline, strict=True)
        ratios[measure] = geometric_mean((changed[measure] + term) / (base[measure] + term) for changed, base in pairs)
    return ", ".join(f"{measure} {ratio:.2f}" for measure, ratio in ratios.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("indexes", metavar="INDEX", nargs="*", default=[corpus.INDEX])
    parser.add_argument("--only", nargs="+", choices=ABLATIONS, metavar="NAME")
    parser.add_argument("--suite", choices=["sites", "abuses"])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for index in options.indexes:
        corpus.load(index)  # before the fork, so that the processes share it
    gc.freeze()
    gc.set_threshold(100_000)
    names = list(dict.fromkeys(["nothing", *(options.only or ABLATIONS)]))
    with multiprocessing.get_context("fork").Pool() as pool:
        baseline = None
        for name, by_corpus in zip(
            names, pool.imap(partial(run_sites, options=options), names * (options.suite != "abuses")), strict=False
        ):
            for index, measures in zip(options.indexes, [] if baseline else by_corpus, strict=False):
                print(f"{index}: {', '.join(f'{measure} {value:.3g}' for measure, value in measures.items())}")
            baseline = baseline or by_corpus
            print(f"without {name}: {format_ratios(by_corpus, baseline)}", flush=True)
        for name, harms in zip(
            names, pool.imap(partial(run_abuses, options=options), names * (options.suite != "sites")), strict=False
        ):
            print(f"without {name}, ham tagged / spam missed: {harms}", flush=True)


if __name__ == "__main__":
    main()
