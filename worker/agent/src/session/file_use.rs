//! What a task may do with the run's files, which decides when they are fetched and returned.

use hectare_model::{Call, Task, Work};

pub fn may_read_files(task: &Task) -> bool {
    !task.setup.release.provider.is_effect_free()
        || is_provisioner(task)
        || matches!(task.call, Call::RemoteState { .. })
}

pub fn may_skip_files(task: &Task) -> bool {
    let is_read = task.instance().is_some_and(|call| matches!(call.work, Work::Read { .. } | Work::Invoke { .. }));
    is_provisioner(task) || is_read && task.setup.release.provider.is_host_bound()
}

/// What other providers write is found when the run releases the worker.
pub fn may_write_files(task: &Task) -> bool {
    is_provisioner(task)
        || task.instance().is_some() && (task.setup.runs_at_home() || task.setup.release.provider.is_host_bound())
}

fn is_provisioner(task: &Task) -> bool {
    task.instance().is_some_and(|call| matches!(call.work, Work::Provision { .. }))
}
