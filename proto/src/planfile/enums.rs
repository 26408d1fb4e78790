//! The model's plain enums and the numbers that stand for them in a plan file.

use hectare_model::{Action, CheckStatus, DeferralReason, Mode, OnFailure, PlanMode, Reason, Refresh, TriggerEvent};

use super::{PlanFileError, damaged, wire};

pub trait Numbered: Sized {
    fn number(self) -> i32;

    fn from_number(number: i32) -> Result<Self, PlanFileError>;
}

/// The variants have the same names on both sides.
macro_rules! numbered {
    ($model:ident, $wire:ty: $($variant:ident),+) => {
        impl Numbered for $model {
            fn number(self) -> i32 {
                match self {
                    $($model::$variant => <$wire>::$variant.into(),)+
                }
            }

            fn from_number(number: i32) -> Result<Self, PlanFileError> {
                Ok(match <$wire>::try_from(number).map_err(damaged)? {
                    $(<$wire>::$variant => $model::$variant,)+
                })
            }
        }
    };
}

numbered!(Mode, wire::resource_name::Mode: Managed, Data, Ephemeral, Action, List);
numbered!(PlanMode, wire::inputs::Mode: Normal, Destroy, RefreshOnly);
numbered!(Refresh, wire::inputs::Refresh: All, Skip, Changed, Minimal);
numbered!(CheckStatus, wire::check_result::Status: Pass, Unknown, Fail, Error);
numbered!(Action, wire::Action:
    NoOp, Create, Read, Update, DeleteThenCreate, CreateThenDelete, Delete, Forget, ForgetThenCreate
);
numbered!(OnFailure, wire::invocation::OnFailure: Halt, Continue, Taint);
numbered!(TriggerEvent, wire::invocation::Event:
    BeforeCreate, AfterCreate, BeforeUpdate, AfterUpdate, BeforeDestroy, AfterDestroy
);
numbered!(DeferralReason, wire::deferred_change::Reason:
    InstanceCountUnknown, ResourceConfigUnknown, ProviderConfigUnknown, AbsentPrereq, DeferredPrereq, InDoubt,
    BeingCreated
);
numbered!(Reason, wire::change::Reason:
    ReplaceBecauseTainted, ReplaceBecauseCannotUpdate, ReplaceByRequest, ReplaceByTriggers,
    DeleteBecauseNoResourceConfig, DeleteBecauseWrongRepetition, DeleteBecauseCountIndex, DeleteBecauseEachKey,
    DeleteBecauseEnabledFalse, DeleteBecauseNoModule, DeleteBecauseNoMoveTarget,
    ReadBecauseConfigUnknown, ReadBecauseDependencyPending, ReadBecauseCheckNested,
    ForgotBecauseOfConfig, ForgotBecauseOfState
);
