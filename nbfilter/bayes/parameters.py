"""Every constant that was chosen by measurement. `python -m benchmarks.ablation` shows what each mechanism earns."""

import msgspec

from nbfilter.tokens import Label


class Parameters(msgspec.Struct):
    """Scores and margins are log-odds of spam. `docs/classifier.md` and `docs/feedback.md` explain the mechanisms."""

    smoothing: int = 10  # added to both counts of a token, so that a rare token is nearly neutral
    section_weights: tuple[float, ...] = (2.33, 2.33, 1.75)  # fitted offline: live reports are mostly errors
    bias_offset: float = -0.85
    bias_slopes: dict[Label, float] = msgspec.field(default_factory=lambda: {"spam": 34, "ham": 42})
    min_class_size: int = 50  # added to each class's size in the bias; windows also wait for this many examples
    max_class_size: int = 4000  # the bias was fitted up to this size
    min_category_ham: int = 10  # below this, mail of a category is never rejected on its score
    window_penalty: float = 0.85
    calibration_slope: float = 50.0  # if every example is a correction
    personal_margin: float = 2.0  # past the threshold, for mail like a user's own report
    correspondent_credit: float = 8.0

    min_sender_history: int = 3  # messages, or users, that establish a sender
    min_authenticated_share: float = 0.75
    spoofed_address_weight: float = 3.0  # evidence and not a rule, because forwarders break signatures
    failed_dmarc_weight: float = 2.0
    spoofed_name_weight: float = 2.0
    forgery_report_weight: float = 1.5

    margin: float = 7.8
    kept_margin: float = 3.0
    correction_margins: dict[Label, float] = msgspec.field(default_factory=lambda: {"spam": 11.0, "ham": 16.0})
    holdout_margins: dict[Label, float] = msgspec.field(default_factory=lambda: {"spam": 0.0, "ham": 2.4})
    override_margin: float = 4.0  # past the threshold, so that repeats of the message are past it too
    max_sample_weight: int = 7
    max_boost: float = 4.0  # the smaller class may be counted up to this many times as often
    max_correction_weight: int = 12
    max_override_weight: int = 20_000
    mailbox_share: int = 100  # examples from one mailbox before their priority falls
    user_share: int = 20  # the same for one user's reports, which also stop counting toward the bias
    uniform_prefix: int = 1000  # examples of a class that are equally likely to be replayed
    threatened_replays: int = 2
    max_replay_epochs: int = 4
    replays_per_update: int = 20

    min_jaccard_any_sender: float = 0.5
    min_jaccard_same_sender: float = 0.35
    min_jaccard_bulk: float = 0.12  # two issues of a newsletter share little but their structure and footer
    min_structure_jaccard_bulk: float = 0.4
    min_jaccard_duplicate: float = 0.8
    min_distinctive_words: int = 8

    neighbor_count: int = 20  # entries read under each index key
    quorum: int = 4  # users against one who end a dispute, and objections that suspend a reporter
    objection_window: int = 11
    bulk_move_size: int = 5
    impact_sample_size: int = 80
    audit_sample_size: int = 150
    audit_shift: float = 1.5
    max_added_ham_errors: float = 0.008
    max_added_spam_errors: float = 0.14
    max_added_spam_errors_new: float = 0.22
    mature_ham_count: int = 500
    suspension_days: int = 30


PARAMETERS = Parameters()
