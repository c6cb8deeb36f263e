//! The OpenAPI schemas of types that serialise as something else.

use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::losses::LossFields;
use super::{LossCounts, SourceName};
use crate::time::WallTime;

macro_rules! shown_as {
    ($($type:ty => $shown:ty),*) => {$(
        impl PartialSchema for $type {
            fn schema() -> RefOr<Schema> {
                <$shown>::schema()
            }
        }

        impl ToSchema for $type {}
    )*};
}

shown_as!(WallTime => String, SourceName => String, LossCounts => LossFields);
