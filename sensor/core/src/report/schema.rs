//! The OpenAPI schemas of types that serialise as something else.

use super::losses::LossFields;
use super::{LossCounts, SourceName};
use crate::time::WallTime;

macro_rules! shown_as {
    ($($type:ty => $shown:ty),*) => {$(
        impl utoipa::PartialSchema for $type {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                <$shown as utoipa::PartialSchema>::schema()
            }
        }

        impl utoipa::ToSchema for $type {}
    )*};
}

pub(crate) use shown_as;

shown_as!(WallTime => String, SourceName => String, LossCounts => LossFields);
