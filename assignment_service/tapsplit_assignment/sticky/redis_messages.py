"""What a server asks Redis about one scope, and what it answers. Importing this does not import redis."""

from msgspec import Struct

from tapsplit_assignment.sticky.file import ScopeState

# A unit's hash as text, since Lua's numbers hold only 53 bits; the variant that it gets unless it has one;
# and whether that is the only variant that it can have.
Offer = tuple[str, str | None, bool]


class ScopeRequest(Struct, gc=False):
    writer: str
    version: int
    erasure_sum: str | None
    is_reweighted: bool
    offers: list[Offer]
    # Other servers wait while this one sends records that Redis may lack.
    is_refill: bool = False
    # Asks for a page of all the records.
    cursor: str | None = None

    @classmethod
    def of(cls, state: ScopeState, is_reweighted: bool, offers: list[Offer]) -> "ScopeRequest":
        erasure_sum = None if state.erasure_sum is None else str(state.erasure_sum)
        return cls(state.writer, state.version, erasure_sum, is_reweighted, offers)


class ScopeReply(Struct, gc=False):
    # Redis has lost records that this server holds.
    is_behind: bool
    erasures_differ: bool
    version: int
    added: int
    size: int
    # Whether a unit that has no record is known to be new.
    is_complete: bool = False
    variants: dict[int, str] = {}
    cursor: str = "0"
