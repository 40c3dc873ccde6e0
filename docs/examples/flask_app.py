"""Run with `KEELSTORE_URL=sqlite:///lab.db gunicorn flask_app:app --preload --workers 3`."""

from typing import Any
from uuid import UUID

from flask import Flask, request
from lab import Run, Step, lab

import keelstore

app = Flask(__name__)
# One store serves every thread, and each forked worker opens its own connections.
store = keelstore.open(schemas=[lab])


@app.errorhandler(keelstore.StoreError)
def refuse(error: keelstore.StoreError) -> tuple[dict[str, str], int]:
    return {"error": type(error).__name__}, 422 if isinstance(
        error, keelstore.InvalidValue
    ) else 503


@app.put("/runs/<uuid:event_id>")
def record(event_id: UUID) -> dict[str, Any]:
    offered = Run(event_id=event_id, agent=request.args["agent"], started_at=store.now())
    # The block ends inside the view, so the answer is sent only after the commit.
    with store.transaction():
        run, is_new = store.repo(Run).get_or_add(offered, on="event_id")
        store.repo(Step).add_missing(Step(run.id, number) for number in range(3))
    return {"run": keelstore.dump(run), "new": is_new}


@app.get("/runs")
def count() -> dict[str, int]:
    return {"runs": store.repo(Run).where().count()}
