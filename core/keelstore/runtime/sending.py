"""Sending a prepared plan to a session."""

from collections.abc import Sequence

from keelstore.planning.model import Prepared
from keelstore.spi import plans
from keelstore.spi.backend import Params, Row, Session


def select(session: Session, call: tuple[Prepared[plans.Select], Params]) -> Sequence[Row]:
    return call[0].select(session, call[1])


def delete(session: Session, prepared: Prepared[plans.Delete], params: Params) -> int:
    return prepared.apply(session.delete, params)
