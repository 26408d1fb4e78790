//! Errors as the gRPC statuses that callers get.

use hectare_store::StoreError;
use tonic::Status;

pub fn status(error: StoreError) -> Status {
    match error {
        StoreError::Locked(message) => Status::aborted(message),
        StoreError::Unreadable(message) => Status::data_loss(message),
        StoreError::Unavailable(message) => Status::unavailable(message),
        StoreError::Fenced(message)
        | StoreError::NoRoom(message)
        | StoreError::Forbidden { message, .. }
        | StoreError::Refused(message) => Status::failed_precondition(message),
    }
}

pub fn invalid(cause: impl ToString) -> Status {
    Status::invalid_argument(cause.to_string())
}
