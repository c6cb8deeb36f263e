//! The pages that need only the latest snapshot.

use serde::Deserialize;

use super::{PageRequest, Views};
use crate::render::pages::overview::Overview;
use crate::render::pages::session_table::SessionTable;
use crate::render::pages::{alert, receiver};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Paging {
    pub page: usize,
}

pub fn overview(page: &mut PageRequest) -> Views {
    let overview = Overview {
        report: page.snapshot.diagnosed(),
        alerts: Some(&page.firing(|_| true, usize::MAX)),
        alerts_omitted: page.snapshot.alerts_omitted,
        listing: SessionTable { query: &page.query()?, has_ended: page.snapshot.is_last },
    };
    Ok(vec![overview.view(&page.layout.links)])
}

pub fn alerts(page: &mut PageRequest) -> Views {
    let firing = page.firing(|_| true, usize::MAX);
    Ok(vec![alert::list(&page.layout.links, &firing, page.query::<Paging>()?.page)])
}

pub fn receivers(page: &mut PageRequest) -> Views {
    let hosts = receiver::hosts(&page.snapshot.report);
    Ok(vec![receiver::list(&page.layout.links, &hosts, page.query::<Paging>()?.page)])
}
