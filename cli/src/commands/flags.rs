//! The commands' flags, in the groups that they come in.

use crate::args::Flag;

macro_rules! groups {
    ($($group:ident { $($spelling:literal $help:literal)+ })*) => {
        $(pub const $group: &[Flag] = &[$(Flag { spelling: $spelling, help: $help }),+];)*
    };
}

groups! {
    DISPLAY {
        "no-color" "Print no colours"
        "compact-warnings" "Print one line for each warning"
    }
    JSON { "json" "Print JSON" }
    INPUT { "input" "With =false, never ask" }
    VARIABLES {
        "var=NAME=VALUE" "Set a variable"
        "var-file=PATH" "Set variables from a file"
    }
    LOCKING {
        "lock" "With =false, do not lock the state"
        "lock-timeout=DURATION" "Wait this long for the lock"
    }
    STATE { "state=PATH" "Use this state file" }
    STATE_OUT {
        "state-out=PATH" "Write the new state to this file"
        "backup=PATH" "Keep the old state in this file; - for none"
    }
    BACKUP { "backup=PATH" "Keep the old state in this file; - for none" }
    APPROVAL { "auto-approve" "Do not ask for approval" }
    REPORT { "report=PATH" "Write the timeline to this HTML file" }
    POOL { "pool=NAME" "On a cluster, use the workers of this pool" }
    DETACH { "detach" "On a cluster, start the run and leave" }
    FOLLOW { "f" "Go on until the run ends" }
    RUN_FILTERS {
        "state=PATTERN" "Only runs of the states with such names"
        "workspace=NAME" "Only runs of this workspace"
        "status=STATUS" "Only runs with this status, such as failed or awaiting-approval"
        "operation=OPERATION" "Only runs of plan, apply, import or query"
        "limit=N" "At most N runs, the newest first"
        "before=ID" "Only runs that are older than this one"
    }
    GRANT {
        "role=ROLE" "read, plan, apply, admin or worker"
        "states=PATTERN" "Only for the states with such names"
        "pools=PATTERN" "Only for such pools"
    }
    TEST {
        "filter=PATH" "Run only this test file"
        "test-directory=FOLDER" "Look for test files here, in place of tests"
        "verbose" "Show each run's plan, or the state that it leaves"
        "junit-xml=PATH" "Also write the results to this file, as JUnit XML"
    }
    PARALLELISM { "parallelism=N" "Run at most N tasks at once" }
    MODES {
        "destroy" "Destroy all that the state holds"
        "refresh-only" "Only record what changed outside"
        "replace=ADDRESS" "Replace this instance"
        "invoke=ADDRESS" "Only run this action"
    }
    SELECTION {
        "target=ADDRESS" "Only this, and what it depends on"
        "target-file=PATH" "The same, for each line of a file"
        "exclude=ADDRESS" "Not this, nor what depends on it"
        "exclude-file=PATH" "The same, for each line of a file"
        "refresh" "With =false, do not read the remote objects first; with =changed, only those whose inputs changed"
        "allow-deferral" "Leave what is not yet known for a later round"
        "parallelism=N" "Run at most N tasks at once"
    }
    PLAN {
        "out=PATH" "Save the plan"
        "detailed-exitcode" "Exit with 2 if there are changes"
        "generate-config-out=PATH" "Write blocks for imports that have none to this new file"
    }
    GENERATE { "generate-config-out=PATH" "Write resource and import blocks to this new file" }
    INIT {
        "backend" "With =false, leave the backend as it is"
        "backend-config=SETTING" "NAME=VALUE, or a file of settings, for the backend"
        "reconfigure" "Use the new backend settings, and leave the states where they are"
        "migrate-state" "Copy the states to where the new settings say"
        "force-copy" "The same, without asking"
        "get" "With =false, upgrade no modules"
        "lockfile=MODE" "With readonly, never change the lock file"
        "plugin-dir=PATH" "Install providers only from this folder"
    }
    MOVING {
        "leave-cluster" "Hand the state back from the cluster to this folder's backend"
        "rebind" "On a cluster, make this the state's root, after its folder or its backend has moved"
        "keep=SIDE" "cluster or backend: which state to keep where the two differ"
    }
    UPGRADE { "upgrade" "Choose the newest modules and providers allowed" }
    UPDATE { "update" "Choose the newest modules allowed" }
    VALIDATE {
        "no-tests" "Leave test files unchecked, as is always done"
        "query" "Check .tfquery.hcl files too"
    }
    RECOVER {
        "import=ID" "The object exists, and has this id"
        "absent" "The object does not exist"
    }
    SHOW {
        "plan=PATH" "Show this saved plan"
        "state" "Show the state"
    }
    OUTPUT {
        "raw" "Print a string, number or bool bare"
        "show-sensitive" "Do not hide sensitive outputs"
    }
    FMT {
        "list" "With =false, do not list the files that differ"
        "write" "With =false, change no file"
        "diff" "Show the differences"
        "check" "Change no file, and exit with 3 if one differs"
        "recursive" "Include subfolders"
    }
    PLATFORMS { "platform=OS_ARCH" "For this platform; by default, this machine's" }
    MIRRORS {
        "fs-mirror=PATH" "Take providers from this folder, not their registries"
        "net-mirror=URL" "Take providers from this mirror, not their registries"
    }
    ALLOW_MISSING { "allow-missing" "Succeed if there is no such instance" }
    FORCE { "force" "Do it in spite of the checks" }
    ID { "id=ID" "Only instances with this id" }
    DRY_RUN { "dry-run" "Only say what would be done" }
    SEED_STATE { "state=PATH" "Start from a copy of this state file" }
    OR_CREATE { "or-create" "Make it if it does not exist" }
}
