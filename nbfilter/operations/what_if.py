"""Which recent messages another threshold would have treated otherwise."""

import msgspec

from nbfilter.bayes.models import Totals
from nbfilter.config.schema import Config
from nbfilter.operations.cases import result_of
from nbfilter.policy.decisions import Policy
from nbfilter.policy.inputs import Assessment, ScanResult
from nbfilter.store.scan_records import ScanRecord

# Lists, personal reports and replies decide whatever the threshold is.
_BY_THRESHOLD = ("bayes", "correspondent", "")


def moved_by(tag_above: float, records: list[ScanRecord], config: Config) -> list[ScanRecord]:
    trial = msgspec.structs.replace(config, policy=msgspec.structs.replace(config.policy, tag_above=tag_above))
    policies, trained = (Policy(config), Policy(trial)), Totals(config.policy.min_training, config.policy.min_training)

    def is_moved(record: ScanRecord) -> bool:
        for copy in record.delivered:
            if copy.decision.reason in _BY_THRESHOLD and copy.decision.verdict in ("ham", "unsure", "spam"):
                result = result_of(record, ScanResult(Assessment(copy.decision.score, trained, {})))
                if len({policy.decide(result, copy.users, False).is_spam for policy in policies}) > 1:
                    return True
        return False

    return list(filter(is_moved, records))
