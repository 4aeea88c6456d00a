"""Mail that the site's own users send. It is never tagged, but it shows their correspondents, and a stolen login."""

from nbfilter import metrics
from nbfilter.config.schema import Config
from nbfilter.config.users import plain_address
from nbfilter.errors import StoreUnavailable
from nbfilter.features.parsing import ParsedMessage
from nbfilter.mail.automatic import is_automatic
from nbfilter.mail.mime import parse
from nbfilter.store.opening import Store


class OutgoingMail:
    def __init__(self, store: Store, config: Config) -> None:
        self._correspondents, self._limit = store.correspondents, config.policy.outgoing_spam_per_hour
        self._counts = store.outgoing_counts

    async def note(self, user: str, recipients: list[str], data: bytes, parsed: ParsedMessage, is_spam: bool) -> bool:
        """Whether the message is past the limit on spam. Without Redis, it is not."""
        try:
            await self._counts.add(user, is_spam)
            if is_spam:
                return bool(self._limit) and await self._correspondents.count_spam(user) > self._limit
            if recipients and not is_automatic(parse(data)):  # or an absence notice would vouch for a spammer
                ids = [parsed.message_id] if parsed.message_id else []
                await self._correspondents.add(user, [(list(map(plain_address, recipients)), ids)])
        except StoreUnavailable as error:
            metrics.note_failure("store", "outgoing_not_recorded", cause=str(error))
        return False
