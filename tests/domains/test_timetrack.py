"""Tracked time: events, streams, tags and agent sessions."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import attrs
import pytest

from domains.clock import HOUR, START, TICK
from keelstore import CheckViolation, ForeignKeyViolation, UniqueViolation
from keelstore.domains.timetrack import (
    AgentSession,
    AmbiguousStream,
    AssignmentSource,
    Event,
    EventType,
    SessionType,
    Stream,
    StreamTimes,
    TimeTrack,
)

USER, INFERRED, AUTO = AssignmentSource.USER, AssignmentSource.INFERRED, AssignmentSource.AUTO


@pytest.fixture
def tracker(open_store):
    return TimeTrack(open_store("timetrack"))


def at(ticks):
    return None if ticks is None else START + ticks * TICK


def event(id, ticks=0, source="tmux", **fields):
    return Event(id=id, timestamp=at(ticks), type=EventType.TMUX_SCROLL, source=source, **fields)


def ids(rows):
    return "".join(row.id for row in rows)


def add_streams(tracker, keys):
    for key in keys:
        tracker.insert_stream(Stream(id=key))


def test_an_event_is_inserted_once_and_a_batch_whole_or_not_at_all(tracker):
    first = event("a" * 512, window_index=2**32 - 1)
    assert tracker.insert_event(first)
    assert not tracker.insert_event(attrs.evolve(first, cwd="/other"))
    with pytest.raises(ForeignKeyViolation):
        tracker.insert_events([event("b"), event("c", stream_id="unknown")])
    with pytest.raises(CheckViolation):
        tracker.insert_event(event("b", window_index=2**32))
    assert tracker.insert_events([first, event("b", 1), event("b", 2)]) == 1
    assert tracker.get_events() == [first, event("b", 1)]


def test_event_bounds_are_exclusive_or_inclusive_to_the_microsecond(tracker):
    tracker.insert_events(event(key, 3 - n) for n, key in enumerate("abcd"))
    assert ids(tracker.get_events(at(0), at(3))) == "cb"
    assert ids(tracker.get_events(after=at(2))) == "a"
    assert ids(tracker.get_events(before=at(1))) == "d"
    assert ids(tracker.get_events_in_range(at(0), at(2))) == "dcb"


def test_each_source_has_its_last_event(tracker):
    assert tracker.get_last_event_per_source() == []
    times = [("b", 1), ("b", 9), ("B", 3), ("a", 5), ("a", 2), ("", 4)]
    tracker.insert_events(event(f"{source}{n}", n, source) for source, n in times)
    last = [("b", at(9)), ("a", at(5)), ("", at(4)), ("B", at(3))]
    assert tracker.get_last_event_per_source() == last


def test_streams_list_by_update_and_overlap_a_range_at_its_ends(tracker):
    spans = {"a": (4, 9), "b": (0, 2), "c": (0, 1), "d": (5, 9), "e": (3, None), "f": (None, 3)}
    for n, (key, (first, last)) in enumerate(spans.items()):
        stream = Stream(id=key, updated_at=at(n), first_event_at=at(first), last_event_at=at(last))
        stored = tracker.insert_stream(stream)
    with pytest.raises(UniqueViolation):
        tracker.insert_stream(stream)
    assert (tracker.get_stream("f"), tracker.get_stream("F")) == (stored, None)
    assert (ids(tracker.get_streams()), ids(tracker.get_streams(2))) == ("fedcba", "fe")
    assert ids(tracker.streams_in_range(at(2), at(4))) == "ba"


def test_a_stream_resolves_by_id_then_name_then_prefix(tracker):
    names = {"ab": "x", "abc": "ab", "b1": "twin", "b2": "twin", "c1": "abcd", "abcde": None}
    for key, name in names.items():
        tracker.insert_stream(Stream(id=key, name=name))
    assert ids(map(tracker.resolve_stream, ["ab", "abcd", "c"])) == "abc1c1"
    assert [tracker.resolve_stream(text) for text in ("", "%", "_1", "X")] == [None] * 4
    for text in ("twin", "b"):
        with pytest.raises(AmbiguousStream, match=r"b1 \(twin\), b2 \(twin\)") as caught:
            tracker.resolve_stream(text)
        assert ids(pickle.loads(pickle.dumps(caught.value)).matches) == "b1b2"


def test_assignments_override_and_only_inferred_ones_are_cleared(tracker):
    add_streams(tracker, "st")
    tracker.insert_events(event(key, -n, assignment_source=None) for n, key in enumerate("abcde"))
    assert tracker.assign_events_to_stream([(key, "s") for key in "abcz"], USER) == 3
    assert tracker.assign_event_to_stream("a", "t", INFERRED)
    assert tracker.assign_event_to_stream("d", "s", AUTO)
    assert not tracker.assign_event_to_stream("z", "t", USER)
    with pytest.raises(ForeignKeyViolation):
        tracker.assign_events_to_stream([("e", "s"), ("b", "unknown")], USER)
    assert ids(tracker.get_events_by_stream("t")) == "a"
    assert [tracker.clear_inferred_assignments() for _ in range(2)] == [1, 1]
    assert ids(tracker.get_events_by_stream("s")) == "dcb"
    assert ids(tracker.get_events_without_stream()) == "ea"
    assert tracker.get_streams_needing_recompute() == []


def test_orphaned_streams_go_with_their_tags_and_events_outlive_a_stream(tracker):
    add_streams(tracker, "stu")
    tracker.insert_events([event("a", stream_id="s"), event("b")])
    tracker.add_tag("t", "gone")
    assert tracker.delete_orphaned_streams(dry_run=True) == 2
    assert [tracker.delete_orphaned_streams(batch_size=1) for _ in range(2)] == [2, 0]
    assert (ids(tracker.get_streams()), tracker.get_all_tags()) == ("s", [])
    tracker.streams.delete("s")
    assert ids(tracker.get_events_without_stream()) == "ab"


def test_a_stream_that_gains_an_event_during_clean_up_stays(tracker):
    add_streams(tracker, "st")
    with ThreadPoolExecutor(1) as pool:
        with tracker.store.transaction():
            tracker.insert_event(event("a", stream_id="s"))
            cleaning = pool.submit(tracker.delete_orphaned_streams)
            time.sleep(0.5)
        assert cleaning.result() == 1
    assert ids(tracker.get_events_by_stream("s")) == "a"


def test_new_times_clear_the_flag_that_marking_sets(tracker, clock):
    add_streams(tracker, "stu")
    clock.now += HOUR
    assert [tracker.mark_streams_for_recompute(k) for k in ([], ["s", "t", "z"], ["s"])] == [
        0,
        2,
        1,
    ]
    assert [s.updated_at for s in tracker.get_streams_needing_recompute()] == [START, START]
    times = [StreamTimes("s", 1, 2, at(1), at(2)), StreamTimes("z", 0, 0)]
    assert tracker.update_stream_times(times) == 1
    assert tracker.update_stream_times([StreamTimes("s", 2**40, 4)]) == 1
    stored = attrs.astuple(tracker.get_stream("s"))
    assert stored == ("s", START, clock.now, None, 2**40, 4, at(1), at(2), False)
    assert ids(tracker.get_streams_needing_recompute()) == "t"


def test_tags_are_exact_sorted_and_harmless_to_repeat(tracker):
    add_streams(tracker, "stu")
    for key, tag in ["sb", "sa", "sB", "sb", "ta", "tc"]:
        tracker.add_tag(key, tag)
    with pytest.raises(ForeignKeyViolation):
        tracker.add_tag("z", "a")
    for _ in range(2):
        tracker.delete_tag("t", "c")
    assert tracker.get_tags("s") == tracker.get_all_tags() == ["B", "a", "b"]
    tagged = [(stream.id, tags) for stream, tags in tracker.get_streams_with_tags()]
    assert tagged == [("u", []), ("t", ["a"]), ("s", ["B", "a", "b"])]


def test_a_session_is_overwritten_whole_and_an_open_one_overlaps_later_ranges(tracker):
    def session(key, start, end, **fields):
        usual = {"project_path": "/p", "project_name": "p", "message_count": 1}
        return AgentSession(
            session_id=key, start_time=at(start), end_time=at(end), **usual, **fields
        )

    tracker.upsert_agent_session(session("open", 0, 1, summary="old", user_prompts=("x",)))
    wanted = [session("open", 0, None), session("b", 1, 2), session("a", 4, 9, user_prompts=("é",))]
    for each in [*wanted, session("early", 0, 1), session("late", 5, None)]:
        tracker.upsert_agent_session(each)
    assert tracker.agent_sessions_in_range(at(2), at(4)) == wanted


def test_a_sessions_id_gives_its_type():
    keys = ["compact", "agent-compact-1", "agent-prompt_suggestion", "agent-1"]
    assert [SessionType.of(key) for key in keys] == ["user", "agent", "agent", "subagent"]
