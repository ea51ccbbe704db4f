"""What a source in a worker tells the exporter, so that a crash costs only the call's card."""


class CallGuard:
    """Mark each driver call, and the exporter knows which one crashed or hung its worker.

    A card goes by its `Device.index`. Outside a worker, use an instance of this class as it is:
    it allows everything.
    """

    def reads(self, card: int) -> bool:
        """Whether this process may touch the card. If not, report it as down."""
        return True

    def begin(self, card: int | None, optional: str = "") -> bool:
        """Mark this thread as in a call on the card, until the next `begin` or `end`.

        `optional` names a reading that the card can do without. If that reading has crashed or
        hung a worker, the answer is false, and the call must be left out.
        """
        return True

    def end(self) -> None:
        """Mark this thread as out of the driver."""

    def try_apart(self, card: int) -> bool:
        """Ask that a card which fails here be tried in a new process too. False: there is none."""
        return False
