//! Every flag, as a constant whose type says how it is read. Parsing, help and completions are made from these.
//!
//! A flag is known by its constant, not by its name: `-state` is a path for `plan`, a switch for `show` and a pattern
//! for `runs list`, and code that asks for one never sees the others.

mod given;
mod refused;
mod types;

pub use self::given::{Args, invalid_value};
pub use self::refused::why_refused;
pub use self::types::{Flag, Group, List, Number, RefreshSwitch, Switch, Syntax, Text, Timeout};

macro_rules! flags {
    ($($constant:ident: $ty:ident($($part:literal),+);)*) => {
        $(pub const $constant: $ty = $ty::new($($part),+);)*
    };
}

macro_rules! groups {
    ($($group:ident: $($flag:ident),+;)*) => {
        $(pub const $group: Group = Group(&[$($flag.0),+]);)*
    };
}

flags! {
    // Output and questions
    NO_COLOR: Switch("no-color", "Print no colours");
    COMPACT_WARNINGS: Switch("compact-warnings", "Print one line for each warning");
    CONSOLIDATE_WARNINGS: Switch("consolidate-warnings", "Print one of the warnings that have the same summary");
    CONSOLIDATE_ERRORS: Switch("consolidate-errors", "The same for errors");
    DEPRECATION: Text("deprecation", "module:WHICH", "Warn of what modules deprecate: all, local or none");
    CONCISE: Switch("concise", "Print no progress");
    SHOW_SENSITIVE: Switch("show-sensitive", "Do not hide sensitive values");
    JSON: Switch("json", "Print JSON");
    JSON_INTO: Text("json-into", "PATH", "Print text, and write what -json would print to this file");
    INPUT: Switch("input", "With =false, never ask");

    // Variables
    VAR: List("var", "NAME=VALUE", "Set a variable");
    VAR_FILE: List("var-file", "PATH", "Set variables from a file");

    // The state and its lock
    LOCK: Switch("lock", "With =false, do not lock the state");
    LOCK_TIMEOUT: Timeout("lock-timeout", "DURATION", "Wait this long for the lock");
    IGNORE_REMOTE_VERSION: Switch("ignore-remote-version", "Changes nothing: no workspace's version is compared");
    STATE: Text("state", "PATH", "Use this state file");
    STATE_OUT: Text("state-out", "PATH", "Write the new state to this file");
    BACKUP: Text("backup", "PATH", "Keep the old state in this file; - for none");

    // Runs
    AUTO_APPROVE: Switch("auto-approve", "Do not ask for approval");
    REPORT: Text("report", "PATH", "Write the timeline to this HTML file");
    POOL: Text("pool", "NAME", "On a cluster, use the workers of this pool");
    OVERRIDE: Text("override", "REASON", "In an emergency, pass the rules' approvals and checks; it is recorded");
    DETACH: Switch("detach", "On a cluster, start the run and leave");

    // Many roots
    ALL_ROOTS: Switch("recursive", "Take every root module below this folder");
    PARALLEL_ROOTS: Number("parallel-roots", "N", "With -recursive, work on at most N roots at once");

    // `runs` and `tokens`
    FOLLOW: Switch("f", "Go on until the run ends");
    STATE_PATTERN: List("state", "PATTERN", "Only runs of the states with such names");
    WORKSPACE: Text("workspace", "NAME", "Only runs of this workspace");
    STATUS: List("status", "STATUS", "Only runs with this status, such as failed or awaiting-approval");
    OPERATION: List("operation", "OPERATION", "Only runs of plan, apply, import or query");
    LIMIT: Number("limit", "N", "At most N runs, the newest first");
    BEFORE: Text("before", "ID", "Only runs that are older than this one");
    ROLE: Text("role", "ROLE", "view, approve, read, plan, apply, admin or worker");
    EXPIRES_IN: Timeout("expires-in", "DURATION", "End the token after this long, such as 720h");
    DIGEST: Text("digest", "DIGEST", "Approve only the plan whose digest starts with this");
    MARKDOWN: Switch("markdown", "Print a summary that fits a comment on a pull request");
    PORT: Number("port", "N", "Take the issuer's answer on this port of 127.0.0.1, in place of 7422");
    STATES: List("states", "PATTERN", "Only for the states with such names");
    POOLS: List("pools", "PATTERN", "Only for such pools");

    // `drift` and `sql`
    WATCHED_STATE: List("state", "PATTERN", "Only the states with such names");
    DRIFT_EXITCODE: Switch("detailed-exitcode", "Exit with 2 unless every watch is clean, or if there is none");
    CSV: Switch("csv", "Print CSV");

    // `test`
    FILTER: List("filter", "PATH", "Run only this test file");
    TEST_DIRECTORY: Text("test-directory", "FOLDER", "Look for test files here, in place of tests");
    VERBOSE: Switch("verbose", "Show each run's plan, or the state that it leaves");
    JUNIT_XML: Text("junit-xml", "PATH", "Also write the results to this file, as JUnit XML");

    // Planning
    PARALLELISM: Number("parallelism", "N", "Run at most N tasks at once");
    DESTROY: Switch("destroy", "Destroy all that the state holds");
    REFRESH_ONLY: Switch("refresh-only", "Only record what changed outside");
    REPLACE: List("replace", "ADDRESS", "Replace this instance");
    INVOKE: List("invoke", "ADDRESS", "Only run this action");
    TARGET: List("target", "ADDRESS", "Only this, and what it depends on");
    TARGET_FILE: List("target-file", "PATH", "The same, for each line of a file");
    EXCLUDE: List("exclude", "ADDRESS", "Not this, nor what depends on it");
    EXCLUDE_FILE: List("exclude-file", "PATH", "The same, for each line of a file");
    SINCE: Text("since", "GIT_REF", "Only what this branch has changed since its merge base with this ref");
    REFRESH: RefreshSwitch(
        "refresh",
        "With =false, do not read the remote objects first; with =changed, only those whose inputs changed"
    );
    MINIMAL_REFRESH: Switch("minimal-refresh", "Read only the remote objects that the plan would change");
    SUPPRESS_FORGET_ERRORS: Switch("suppress-forget-errors", "Succeed though `destroy = false` has kept objects");
    ALLOW_DEFERRAL: Switch("allow-deferral", "Leave what is not yet known for a later round");
    OUT: Text("out", "PATH", "Save the plan");
    DETAILED_EXITCODE: Switch("detailed-exitcode", "Exit with 2 if there are changes");
    GENERATE_CONFIG_OUT: Text(
        "generate-config-out", "PATH",
        "Write blocks for imports that have none to this new file"
    );
    QUERY_CONFIG_OUT: Text("generate-config-out", "PATH", "Write resource and import blocks to this new file");

    // `init` and `get`
    BACKEND: Switch("backend", "With =false, leave the backend as it is");
    BACKEND_CONFIG: List("backend-config", "SETTING", "NAME=VALUE, or a file of settings, for the backend");
    RECONFIGURE: Switch("reconfigure", "Use the new backend settings, and leave the states where they are");
    MIGRATE_STATE: Switch("migrate-state", "Copy the states to where the new settings say");
    FORCE_COPY: Switch("force-copy", "The same, without asking");
    GET: Switch("get", "With =false, upgrade no modules");
    LOCKFILE: Text("lockfile", "MODE", "With readonly, never change the lock file");
    PLUGIN_DIR: List("plugin-dir", "PATH", "Install providers only from this folder");
    LEAVE_CLUSTER: Switch("leave-cluster", "Hand the state back from the cluster to this folder's backend");
    REBIND: Switch("rebind", "On a cluster, make this the state's root, after its folder or its backend has moved");
    KEEP: Text("keep", "SIDE", "cluster or backend: which state to keep where the two differ");
    UPGRADE: Switch("upgrade", "Choose the newest modules and providers allowed");
    UPDATE: Switch("update", "Choose the newest modules allowed");

    // `validate`, `recover`, `show` and `output`
    NO_TESTS: Switch("no-tests", "Leave test files unchecked");
    QUERY: Switch("query", "Check .tfquery.hcl files too");
    IMPORT: Text("import", "ID", "The object exists, and has this id");
    ABSENT: Switch("absent", "The object does not exist");
    SHOW_PLAN: Text("plan", "PATH", "Show this saved plan");
    SHOW_STATE: Switch("state", "Show the state");
    RAW: Switch("raw", "Print a string, number or bool bare");
    SHOW_CONFIG: Switch("config", "Show the configuration; it needs -json");

    // `import`, `console` and `graph`
    CONFIG: Text("config", "FOLDER", "Take the root module from this folder");
    CONSOLE_PLAN: Switch("plan", "Plan first, and evaluate against the planned values");
    SCOPE: Text("scope", "ADDRESS", "Evaluate inside this module instance");
    GRAPH_PLAN: Text("plan", "PATH", "Draw the changes of this saved plan");
    GRAPH_TYPE: Text("type", "TYPE", "Draw every step of plan, plan-refresh-only, plan-destroy or apply");
    DRAW_CYCLES: Switch("draw-cycles", "Draw every step of a plan, with its cycles in red");
    MODULE_DEPTH: Text("module-depth", "N", "Changes nothing, as in Terraform and OpenTofu");
    GRAPH_FORMAT: Text("format", "FORMAT", "dot or mermaid");

    // `fmt`
    LIST: Switch("list", "With =false, do not list the files that differ");
    WRITE: Switch("write", "With =false, change no file");
    DIFF: Switch("diff", "Show the differences");
    CHECK: Switch("check", "Change no file, and exit with 3 if one differs");
    RECURSIVE: Switch("recursive", "Include subfolders");

    // `providers`
    PLATFORM: List("platform", "OS_ARCH", "For this platform; by default, this machine's");
    FS_MIRROR: Text("fs-mirror", "PATH", "Take providers from this folder, not their registries");
    OCI_MIRROR: Text("oci-mirror", "TEMPLATE", "Take providers from OCI repositories, by {hostname}, {namespace}, {type}");
    NET_MIRROR: Text("net-mirror", "URL", "Take providers from this mirror, not their registries");

    // State edits and workspaces
    ALLOW_MISSING: Switch("allow-missing", "Succeed if there is no such instance");
    FORCE: Switch("force", "Do it in spite of the checks");
    ID: Text("id", "ID", "Only instances with this id");
    DRY_RUN: Switch("dry-run", "Only say what would be done");
    SEED_STATE: Text("state", "PATH", "Start from a copy of this state file");
    OR_CREATE: Switch("or-create", "Make it if it does not exist");
}

groups! {
    DISPLAY: NO_COLOR, COMPACT_WARNINGS, CONSOLIDATE_WARNINGS, CONSOLIDATE_ERRORS, DEPRECATION;
    JSON_OUTPUT: JSON, JSON_INTO;
    RUN_OUTPUT: CONCISE, SHOW_SENSITIVE, JSON, JSON_INTO;
    STATE_EDIT: LOCK, LOCK_TIMEOUT, IGNORE_REMOTE_VERSION, VAR, VAR_FILE, JSON, JSON_INTO;
    APPLY: REPORT, DETACH, POOL, OVERRIDE, AUTO_APPROVE, SUPPRESS_FORGET_ERRORS;
    CONSOLE: CONSOLE_PLAN, SCOPE;
    GRAPH: GRAPH_PLAN, GRAPH_TYPE, DRAW_CYCLES, MODULE_DEPTH, GRAPH_FORMAT;
    ROOTS: ALL_ROOTS, PARALLEL_ROOTS;
    VARIABLES: VAR, VAR_FILE;
    LOCKING: LOCK, LOCK_TIMEOUT;
    STATE_WRITING: STATE_OUT, BACKUP;
    RUN_FILTERS: STATE_PATTERN, WORKSPACE, STATUS, OPERATION, LIMIT, BEFORE;
    GRANT: ROLE, STATES, POOLS, EXPIRES_IN;
    TEST: FILTER, TEST_DIRECTORY, VERBOSE, JUNIT_XML;
    MODES: DESTROY, REFRESH_ONLY, REPLACE, INVOKE;
    SELECTION: TARGET, TARGET_FILE, EXCLUDE, EXCLUDE_FILE, REFRESH, MINIMAL_REFRESH, ALLOW_DEFERRAL, PARALLELISM;
    PLAN: OUT, DETAILED_EXITCODE, GENERATE_CONFIG_OUT;
    INIT: BACKEND, BACKEND_CONFIG, RECONFIGURE, MIGRATE_STATE, FORCE_COPY, GET, LOCKFILE, PLUGIN_DIR, IGNORE_REMOTE_VERSION;
    MIGRATION: LEAVE_CLUSTER, REBIND, KEEP;
    VALIDATE: NO_TESTS, QUERY;
    RECOVER: IMPORT, ABSENT;
    SHOW: SHOW_PLAN, SHOW_STATE, SHOW_CONFIG, SHOW_SENSITIVE;
    OUTPUT: RAW, SHOW_SENSITIVE;
    FMT: LIST, WRITE, DIFF, CHECK, RECURSIVE;
    MIRRORS: FS_MIRROR, NET_MIRROR, OCI_MIRROR;
}
