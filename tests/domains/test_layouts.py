"""The live tables are those of the original programs, apart from the changes that the docs list."""

import re

import pytest

# Each table's key, its columns in order, its indexes and its references. A `?` marks a column
# that takes NULL, a `!` a unique index, and a `+` what the original lacks.
LAYOUTS = {
    "telemetry": {
        "agent_runs": (
            "id",
            """id event_id run_id schema_version created_at updated_at start_time end_time?
            agent_name agent_owner? job_type status product? product_family? platform? subdomain?
            website? website_section? item_name? items_discovered items_succeeded items_failed
            items_skipped duration_ms input_summary? output_summary? source_ref? target_ref?
            error_summary? error_details? git_repo? git_branch? git_commit_hash? git_run_tag?
            git_commit_source? git_commit_author? git_commit_timestamp? host? environment?
            trigger_type? metrics_json? context_json? api_posted api_posted_at? api_retry_count
            insight_id? parent_run_id?""",
            """idx_runs_event_id!(event_id) idx_runs_start(start_time)
            idx_runs_created_desc(-created_at) idx_runs_agent_created(agent_name -created_at)
            idx_runs_agent_status_created(agent_name status -created_at)
            idx_runs_parent_run(parent_run_id) idx_runs_insight(insight_id)
            idx_runs_commit(git_commit_hash) idx_runs_website_section(website website_section)
            +idx_runs_run_id!(run_id) +idx_runs_status_created(status -created_at)
            +idx_runs_job_type_created(job_type -created_at)
            +idx_runs_api_posted_start(api_posted -start_time)""",
            [],
        ),
        "run_events": (
            "id",
            "id run_id event_type timestamp payload_json? +event_key",
            "idx_events_run(run_id) +idx_events_key!(event_key)",
            ["run_id agent_runs.run_id cascade"],
        ),
        "commits": (
            "commit_hash",
            """commit_hash run_id? agent_name? repo? branch? commit_date? author? message?
            files_changed? insertions? deletions? created_at""",
            "idx_commits_run(run_id)",
            ["run_id agent_runs.run_id set_null"],
        ),
    },
    "crawler": {
        "runs": (
            "id",
            """id seed_url status created_at started_at? stopped_at? stop_reason? max_depth
            max_pages time_budget_seconds max_links_per_page global_concurrency
            per_host_concurrency user_agent respect_robots""",
            "runs_status_idx(status) +runs_created_idx(created_at)",
            [],
        ),
        "pages": (
            "id",
            """id run_id url canonical_url host depth status_code? content_type? fetch_ms?
            size_bytes? error_class? error_message? discovered_at fetched_at?""",
            """pages_host_idx(run_id host) pages_canonical_idx(run_id canonical_url)
            +pages_fetched_idx(run_id fetched_at discovered_at)""",
            ["run_id runs.id cascade"],
        ),
        "hosts": (
            "run_id host",
            "run_id host robots_state circuit_state inflight last_error_at? last_429_at?",
            "",
            ["run_id runs.id cascade"],
        ),
        "host_stats": (
            "run_id host bucket_start",
            "run_id host bucket_start req_count err_count p50_ms p95_ms bytes reuse_rate",
            "",
            ["run_id runs.id cascade"],
        ),
        "edges": (
            "run_id src_host dst_host",
            "run_id src_host dst_host count",
            "",
            ["run_id runs.id cascade"],
        ),
        "errors": (
            "id",
            "id run_id host? url? class message? at",
            "errors_run_id_idx(run_id) errors_class_idx(run_id class)",
            ["run_id runs.id cascade"],
        ),
    },
    "timetrack": {
        "events": (
            "id",
            """id timestamp type source schema_version cwd? git_project? git_workspace? pane_id?
            tmux_session? window_index? status? idle_duration_ms? action? session_id? stream_id?
            assignment_source?""",
            """idx_events_timestamp(timestamp) idx_events_type(type) idx_events_stream(stream_id)
            idx_events_cwd(cwd) idx_events_session(session_id) idx_events_git_project(git_project)
            +idx_events_source_timestamp(source timestamp)""",
            ["stream_id streams.id set_null"],
        ),
        "streams": (
            "id",
            """id created_at updated_at name? time_direct_ms time_delegated_ms first_event_at?
            last_event_at? needs_recompute""",
            """idx_streams_updated(updated_at) +idx_streams_name(name)
            +idx_streams_recompute(needs_recompute)""",
            [],
        ),
        "stream_tags": (
            "stream_id tag",
            "stream_id tag",
            "idx_stream_tags_tag(tag)",
            ["stream_id streams.id cascade"],
        ),
        "agent_sessions": (
            "session_id",
            """session_id source parent_session_id? session_type project_path project_name
            start_time end_time? message_count summary? user_prompts starting_prompt?
            assistant_message_count tool_call_count""",
            """idx_agent_sessions_start_time(start_time)
            idx_agent_sessions_project_path(project_path)
            idx_agent_sessions_parent(parent_session_id)""",
            [],
        ),
    },
    "jobs": {
        "users": ("id", "id username", "user_username!(username)", []),
        "bulk_operation_jobs": (
            "id",
            """id job_type status user_id? parameters progress total created_at started_at?
            completed_at? error_message? +idempotency_key? +priority +run_after +attempts
            +max_attempts +lease_token? +lease_expires_at? +lease_challenged_at? +result?
            +traceback? +lock? +unique? +dedup_key? +parked_until +delayed""",
            """idx_bulk_jobs_user_status(user_id status) idx_bulk_jobs_created(created_at)
            idx_bulk_jobs_type_status(job_type status -parked_until -priority run_after)
            +idx_bulk_jobs_user_created(user_id created_at)
            +idx_bulk_jobs_key!(user_id job_type idempotency_key)
            +idx_bulk_jobs_dedup!(dedup_key job_type) +idx_bulk_jobs_leases(lease_expires_at)
            +idx_bulk_jobs_blocked(lock job_type -priority run_after)
            +idx_bulk_jobs_delayed(job_type run_after)
            +idx_bulk_jobs_unique(unique job_type status)""",
            ["user_id users.id cascade"],
        ),
        "job_locks": ("name", "+name +job_id +lease_token +expires_at? +challenged_at?", "", []),
        "job_schedules": (
            "name",
            """+name +cron +tz +next_at +job_type +user_id? +parameters +priority +max_attempts
            +lock? +unique?""",
            "+idx_job_schedules_next(next_at) +idx_job_schedules_user(user_id)",
            ["user_id users.id cascade"],
        ),
    },
    "cronlog": {
        "cron_log": (
            "id",
            """id origin cron_code run_uuid language_id? status started_at finished_at?
            targets_found targets_processed success_count failure_count skipped_count
            execution_time_seconds memory_peak_mb error_messages? metadata? date_modified""",
            """idx_run_uuid(run_uuid) idx_started_at(started_at) idx_origin_date(origin started_at)
            +idx_cron_code_date(cron_code started_at) +idx_status_date(status started_at)""",
            [],
        )
    },
}


def typed(key, columns, indexes, refs):
    found = re.findall(r"(\w+!?)\((.*?)\)", indexes)
    return key.split(), columns.replace("+", "").split(), {n: t.split() for n, t in found}, refs


def live(table):
    names = [column.name for column in table.columns]

    def terms(index):
        # An engine may index the start of long text, and end a plain index with the key.
        plain = [
            "-" * term.endswith(" desc") + next(w for w in re.findall(r"\w+", term) if w in names)
            for term in index.terms
        ]
        return [t for n, t in enumerate(plain) if n == 0 or t.lstrip("-") not in table.key]

    return (
        list(table.key),
        [column.name + "?" * column.nullable for column in table.columns],
        {name + "!" * index.unique: terms(index) for name, index in table.indexes.items()},
        [f"{r.columns[0]} {r.target}.{r.target_columns[0]} {r.on_delete}" for r in table.refs],
    )


def test_all_five_fit_in_one_database_with_the_originals_layouts(open_store, backend):
    store = open_store(*LAYOUTS)
    tables = store.live_tables()
    wanted = {name: typed(*parts) for layout in LAYOUTS.values() for name, parts in layout.items()}
    if backend in ("mysql", "mariadb", "galera"):
        # They have no partial indexes, and lead with the field that the condition fixes.
        wanted["bulk_operation_jobs"][2]["idx_bulk_jobs_blocked"].insert(0, "parked_until")
        wanted["bulk_operation_jobs"][2]["idx_bulk_jobs_delayed"].insert(0, "delayed")
    assert {table.name for schema in store.schemas for table in schema.tables} == wanted.keys()
    assert {name: live(tables[name]) for name in wanted} == wanted
    assert len(tables["agent_runs"].columns) == 47
    assert [schema.version for schema in store.schemas] == [8, 1, 7, 2, 1]


@pytest.mark.backends("sqlite")
def test_a_prefix_gives_the_cron_log_its_original_name(open_store):
    assert "clic_cron_log" in open_store("cronlog", prefix="clic_").live_tables()
