"""The handle that `Telemetry.track` gives its block."""

from typing import TYPE_CHECKING, Any

import attrs

from keelstore.domains.telemetry.entities import Run, RunEvent, Status

if TYPE_CHECKING:
    from keelstore.domains.telemetry.repository import Telemetry


@attrs.define
class TrackedRun:
    """Each method writes at once, so a crash loses nothing that was reported."""

    _telemetry: "Telemetry"
    #: The run as it was at the start.
    run: Run
    #: How the run ends if the block raises nothing.
    status: Status = Status.SUCCESS

    @property
    def run_id(self) -> str:
        return self.run.run_id

    def event(self, event_type: str, payload: dict[str, Any] | None = None) -> RunEvent:
        return self._telemetry.log_event(self.run_id, event_type, payload)

    def count(self, **amounts: int) -> None:
        """Add to the items that were `discovered`, `succeeded`, `failed` or `skipped`."""
        self._telemetry.count_items(self.run_id, **amounts)

    def update(self, **changes: Any) -> None:
        self._telemetry.update(self.run_id, **changes)
