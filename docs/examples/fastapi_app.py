"""Run with `KEELSTORE_URL=sqlite:///lab.db uvicorn fastapi_app:app --workers 3`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from uuid import UUID

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from lab import Run, Step, lab

import keelstore
from keelstore import aio


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, aio.AsyncStore]]:
    async with await aio.open(schemas=[lab]) as store:
        yield {"store": store}


app = FastAPI(lifespan=lifespan)


@app.exception_handler(keelstore.StoreError)
async def refuse(_: Request, error: keelstore.StoreError) -> JSONResponse:
    status = 422 if isinstance(error, keelstore.InvalidValue) else 503
    return JSONResponse({"error": type(error).__name__}, status)


@app.put("/runs/{event_id}")
async def record(request: Request, event_id: UUID, agent: str) -> dict[str, Any]:
    store: aio.AsyncStore = request.state.store
    offered = Run(event_id=event_id, agent=agent, started_at=store.sync.now())
    # The block ends inside the handler, so the answer is sent only after the commit.
    async with store.transaction():
        run, is_new = await store.repo(Run).get_or_add(offered, on="event_id")
        await store.repo(Step).add_missing(Step(run.id, number) for number in range(3))
    return {"run": keelstore.dump(run), "new": is_new}


@app.get("/runs")
async def count(request: Request) -> dict[str, int]:
    store: aio.AsyncStore = request.state.store
    return {"runs": await store.repo(Run).where().count()}
