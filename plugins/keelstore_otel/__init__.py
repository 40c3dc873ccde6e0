"""OpenTelemetry spans for keelstore: `keelstore.open(plugins=[Tracing()])`."""

from collections.abc import Generator
from typing import Any

from opentelemetry import trace

from keelstore import Config, Operation, hookimpl

__all__ = ["Tracing"]

_SYSTEMS = {"postgres": "postgresql"}


class Tracing:
    """One client span for each operation, by the database conventions. No span holds a value."""

    def __init__(self, tracer_provider: trace.TracerProvider | None = None) -> None:
        self._tracer = trace.get_tracer("keelstore", tracer_provider=tracer_provider)

    @hookimpl(wrapper=True)
    def keelstore_operation(
        self, operation: Operation, config: Config
    ) -> Generator[None, Any, Any]:
        url = config.url
        system = url.scheme.partition("+")[0]
        # With several hosts, the URL does not say which one answered.
        host, port = url.hosts[0] if len(url.hosts) == 1 else (None, None)
        attributes = {
            "db.system.name": _SYSTEMS.get(system, system),
            "db.namespace": url.path,
            "db.collection.name": operation.table,
            "db.operation.name": operation.name,
            "server.address": host,
            "server.port": port,
        }
        with self._tracer.start_as_current_span(
            f"{operation.name} {operation.table}".strip(),
            kind=trace.SpanKind.CLIENT,
            attributes={name: value for name, value in attributes.items() if value},
            # An error's message, or its cause's, may quote a value.
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                return (yield)
            except Exception as error:
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(trace.StatusCode.ERROR)
                raise
