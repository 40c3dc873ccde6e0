"""The five original programs' tables, as they make them, with rows as they write them.

`@` stands for a prefix.
"""

RUN = "00000000-0000-4000-8000-00000000000"

_TEXTS = """product product_family platform subdomain website website_section item_name
    input_summary output_summary error_summary git_repo git_branch git_commit_hash git_run_tag
    git_commit_source git_commit_author git_commit_timestamp host trigger_type metrics_json
    api_posted_at insight_id agent_owner end_time"""
_COUNTS = "items_discovered items_succeeded items_failed api_posted api_retry_count"
_SHARED = ", ".join(
    [
        *(f"{name} TEXT" for name in _TEXTS.split()),
        *(f"{name} INTEGER DEFAULT 0" for name in _COUNTS.split()),
        "event_id TEXT NOT NULL UNIQUE, schema_version INTEGER DEFAULT 7",
        "start_time TEXT NOT NULL, agent_name TEXT NOT NULL",
        "updated_at TEXT DEFAULT (datetime('now'))",
    ]
)
_OTHER_TELEMETRY = [
    """CREATE TABLE @run_events (id INTEGER PRIMARY KEY AUTOINCREMENT,
        run_id TEXT NOT NULL REFERENCES @agent_runs (run_id), event_type TEXT NOT NULL,
        timestamp TEXT NOT NULL, payload_json TEXT)""",
    """CREATE TABLE @commits (commit_hash TEXT PRIMARY KEY,
        run_id TEXT REFERENCES @agent_runs (run_id), agent_name TEXT, repo TEXT, branch TEXT,
        commit_date TEXT, author TEXT, message TEXT, files_changed INTEGER, insertions INTEGER,
        deletions INTEGER, created_at TEXT DEFAULT (datetime('now')))""",
    """CREATE TABLE @schema_migrations (version INTEGER PRIMARY KEY,
        applied_at TEXT DEFAULT (datetime('now')), description TEXT)""",
    "INSERT INTO @run_events VALUES (5, 'a', 'tick', '2025-12-10T12:05:30+00:00', '{\"n\": 1}')",
    """INSERT INTO @commits (commit_hash, run_id, created_at)
        VALUES ('c', 'a', '2025-12-10 12:05:30')""",
]
TELEMETRY = [
    f"""CREATE TABLE @agent_runs (id INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT NOT NULL,
        created_at TEXT NOT NULL DEFAULT (datetime('now')), job_type TEXT NOT NULL,
        status TEXT NOT NULL DEFAULT 'running', duration_ms INTEGER DEFAULT 0,
        items_skipped INTEGER DEFAULT 0, source_ref TEXT, target_ref TEXT, error_details TEXT,
        environment TEXT, context_json TEXT, parent_run_id TEXT, {_SHARED})""",
    f"""INSERT INTO @agent_runs (id, event_id, run_id, agent_name, job_type, start_time, updated_at,
        duration_ms, api_posted, metrics_json) VALUES
        (1, '{RUN}1', 'a', 'seo', 'j', '2025-12-10T12:05:30+00:00', '2025-12-10 12:05:30', NULL, 1,
            '{{"b": 1, "a": [2.0]}}'),
        (2, '{RUN}2', 'a', 'seo', 'j', '2025-12-10T17:35:30+05:30', '2025-12-10T12:05:30Z', 4, 0,
            'not json'),
        (9, '{RUN}3', 'b', 'seo', 'j', '2025-12-10T12:05:30', '2025-12-10T12:05:30.000000+00:00',
            4, NULL, NULL)""",
    *_OTHER_TELEMETRY,
]
TELEMETRY_SETUP = [
    f"""CREATE TABLE @agent_runs (run_id TEXT PRIMARY KEY, created_at TEXT, job_type TEXT,
        status TEXT, duration_ms INTEGER, {_SHARED})""",
    f"""INSERT INTO @agent_runs (event_id, run_id, agent_name, job_type, start_time) VALUES
        ('{RUN}1', 'b', 'seo', 'j', '2025-12-10T12:05:30Z'),
        ('{RUN}2', 'a', 'seo', 'j', '2025-12-10T12:05:30Z')""",
    *_OTHER_TELEMETRY,
]

_TIME = "'2025-12-10T12:05:30.000Z'"
TIMETRACK = [
    "CREATE TABLE @schema_info (version INTEGER NOT NULL)",
    """CREATE TABLE @events (id TEXT PRIMARY KEY, timestamp TEXT NOT NULL, type TEXT NOT NULL,
        source TEXT NOT NULL, schema_version INTEGER DEFAULT 1, cwd TEXT, git_project TEXT,
        git_workspace TEXT, pane_id TEXT, tmux_session TEXT, window_index INTEGER, status TEXT,
        idle_duration_ms INTEGER, action TEXT, session_id TEXT,
        stream_id TEXT REFERENCES @streams (id) ON DELETE SET NULL,
        assignment_source TEXT DEFAULT 'inferred', machine_id TEXT)""",
    """CREATE TABLE @streams (id TEXT PRIMARY KEY, created_at TEXT NOT NULL,
        updated_at TEXT NOT NULL, name TEXT, time_direct_ms INTEGER DEFAULT 0,
        time_delegated_ms INTEGER DEFAULT 0, first_event_at TEXT, last_event_at TEXT,
        needs_recompute INTEGER DEFAULT 0)""",
    """CREATE TABLE @stream_tags (stream_id TEXT NOT NULL REFERENCES @streams (id)
        ON DELETE CASCADE, tag TEXT NOT NULL, PRIMARY KEY (stream_id, tag))""",
    """CREATE TABLE @agent_sessions (session_id TEXT PRIMARY KEY,
        source TEXT NOT NULL DEFAULT 'claude', parent_session_id TEXT,
        session_type TEXT NOT NULL DEFAULT 'user', project_path TEXT NOT NULL,
        project_name TEXT NOT NULL, start_time TEXT NOT NULL, end_time TEXT,
        message_count INTEGER NOT NULL, summary TEXT, user_prompts TEXT DEFAULT '[]',
        starting_prompt TEXT, assistant_message_count INTEGER DEFAULT 0,
        tool_call_count INTEGER DEFAULT 0)""",
    f"INSERT INTO @streams VALUES ('s', {_TIME}, {_TIME}, NULL, NULL, 5, NULL, NULL, 1)",
    "INSERT INTO @stream_tags VALUES ('s', 'work'), ('s', 'Work')",
    f"""INSERT INTO @events (id, timestamp, type, source, pane_id, stream_id, assignment_source)
        VALUES ('e', {_TIME}, 'afk_change', 'remote.tmux', '007', 's', NULL)""",
    f"""INSERT INTO @agent_sessions (session_id, project_path, project_name, start_time,
        message_count, user_prompts) VALUES
        ('a', '/p', 'p', {_TIME}, 1, '["é"]'), ('b', '/p', 'p', {_TIME}, 0, NULL)""",
]

JOBS = [
    """CREATE TABLE @schema_version (id INTEGER PRIMARY KEY, version INTEGER UNIQUE,
        applied_at DATETIME, description TEXT)""",
    """CREATE TABLE @users (id INTEGER NOT NULL PRIMARY KEY, username VARCHAR(50) NOT NULL UNIQUE,
        email VARCHAR(254) NOT NULL UNIQUE, password_hash VARCHAR(255) NOT NULL,
        is_active INTEGER NOT NULL, created_at DATETIME NOT NULL)""",
    """CREATE TABLE @bulk_operation_jobs (id INTEGER PRIMARY KEY AUTOINCREMENT,
        job_type VARCHAR(50) NOT NULL, status VARCHAR(20) NOT NULL DEFAULT 'pending',
        user_id INTEGER NOT NULL REFERENCES @users (id) ON DELETE CASCADE, parameters TEXT NOT NULL,
        progress INTEGER DEFAULT 0, total INTEGER DEFAULT 0, created_at TEXT NOT NULL,
        started_at TEXT, completed_at TEXT, error_message TEXT)""",
    "INSERT INTO @users VALUES (1, 'default', 'a@example.com', 'x', 1, '2025-08-24 10:30:00.5')",
    """INSERT INTO @bulk_operation_jobs (id, job_type, user_id, parameters, progress, created_at)
        VALUES (4, 'mark_feed_read', 1, '{"feed_id": 3}', NULL, '2025-12-10 12:05:30')""",
]

CRAWLER = [
    """CREATE TABLE @runs (id uuid PRIMARY KEY, seed_url text NOT NULL, status text NOT NULL,
        created_at timestamptz NOT NULL, started_at timestamptz, stopped_at timestamptz,
        max_depth int, max_pages int, time_budget_seconds int, max_links_per_page int,
        global_concurrency int, per_host_concurrency int, user_agent text, respect_robots boolean,
        stop_reason text)""",
    """CREATE TABLE @pages (id bigserial PRIMARY KEY, run_id uuid REFERENCES @runs,
        url text NOT NULL, canonical_url text NOT NULL, host text NOT NULL, depth int NOT NULL,
        status_code int, content_type text, fetch_ms int, size_bytes bigint, error_class text,
        error_message text, discovered_at timestamptz NOT NULL, fetched_at timestamptz)""",
    """CREATE TABLE @hosts (run_id uuid REFERENCES @runs, host text, robots_state text,
        circuit_state text, inflight int, last_error_at timestamptz, last_429_at timestamptz,
        PRIMARY KEY (run_id, host))""",
    """CREATE TABLE @host_stats (run_id uuid REFERENCES @runs, host text, bucket_start timestamptz,
        req_count int, err_count int, p50_ms int, p95_ms int, bytes bigint, reuse_rate float,
        PRIMARY KEY (run_id, host, bucket_start))""",
    """CREATE TABLE @edges (run_id uuid REFERENCES @runs, src_host text, dst_host text,
        count int NOT NULL, PRIMARY KEY (run_id, src_host, dst_host))""",
    """CREATE TABLE @errors (id bigserial PRIMARY KEY, run_id uuid REFERENCES @runs, host text,
        url text, class text NOT NULL, message text, at timestamptz NOT NULL)""",
    f"""INSERT INTO @runs (id, seed_url, status, created_at, max_depth, respect_robots)
        VALUES ('{RUN}1', 'http://a/', 'stopped', {_TIME}, NULL, false)""",
    f"""INSERT INTO @pages (run_id, url, canonical_url, host, depth, discovered_at)
        VALUES ('{RUN}1', repeat('u', 8000), repeat('u', 8000), 'a', 0, {_TIME})""",
    f"INSERT INTO @host_stats VALUES ('{RUN}1', 'a', {_TIME}, 1, 0, 2, 3, 4, 1.0::float / 3)",
    f"INSERT INTO @edges VALUES ('{RUN}1', 'a', 'a', 1), ('{RUN}1', 'a', 'B', 2)",
    f"INSERT INTO @errors (run_id, class, at) VALUES ('{RUN}1', 'dns', {_TIME})",
]

CRONLOG = [
    """CREATE TABLE @cron_log (id int(11) AUTO_INCREMENT PRIMARY KEY,
        origin enum('seo', 'faq', 'cockpitai', 'embedding', 'other') NOT NULL DEFAULT 'other',
        cron_code varchar(50) NOT NULL, run_uuid char(36) NOT NULL, language_id int(11),
        status enum('running', 'completed', 'failed', 'partial', 'skipped') NOT NULL
            DEFAULT 'running',
        started_at datetime NOT NULL DEFAULT current_timestamp, finished_at datetime,
        targets_found int(11) DEFAULT 0, targets_processed int(11) DEFAULT 0,
        success_count int(11) DEFAULT 0, failure_count int(11) DEFAULT 0,
        skipped_count int(11) DEFAULT 0, execution_time_seconds int(11) DEFAULT 0,
        memory_peak_mb decimal(10,2) DEFAULT 0.00, error_messages longtext,
        metadata longtext COLLATE utf8mb4_bin CHECK (json_valid(metadata)),
        date_modified datetime DEFAULT current_timestamp ON UPDATE current_timestamp)
        ENGINE InnoDB CHARSET utf8mb4 COLLATE utf8mb4_unicode_ci""",
    "CREATE TABLE @cron (cron_id int AUTO_INCREMENT PRIMARY KEY, code varchar(128) NOT NULL)",
    f"""INSERT INTO @cron_log (id, origin, cron_code, run_uuid, started_at, memory_peak_mb,
        error_messages, metadata, date_modified) VALUES
        (1, 'seo', 'a', '{RUN}1', '2025-12-10 13:05:30', 12.5, '["😀"]', '{{"note": "é"}}',
            '2025-12-10 13:05:30'),
        (2, 'other', 'b', '{RUN}2', '2025-07-10 14:05:30', NULL, 'text', '"[1]"',
            '2025-12-10 13:05:30')""",
]
