//! The pages that work with only the latest snapshot, if the history is slow or unreadable.

use serde::Deserialize;

use super::{PageRequest, Views};
use crate::past::Only;
use crate::render::pages::overview::Overview;
use crate::render::pages::plant;
use crate::render::pages::session_table::{SessionQuery, SessionTable};
use crate::render::pages::{alert, receiver};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Paging {
    pub page: usize,
}

pub fn overview(page: &mut PageRequest) -> Views {
    let query: SessionQuery = page.query()?;
    if !query.q.trim().is_empty() {
        return super::topics::search(page, &query);
    }
    let figures = page.figures(Only::Plant)?;
    let overview = Overview {
        report: page.snapshot.diagnosed(),
        alerts: Some(&page.firing(|_| true, usize::MAX)),
        alerts_omitted: page.snapshot.alerts_omitted,
        listing: SessionTable {
            query: &query,
            has_ended: page.snapshot.is_last,
            figures: &figures,
        },
    };
    Ok(vec![overview.view(&page.layout.links)])
}

pub fn alerts(page: &mut PageRequest) -> Views {
    let firing = page.firing(|_| true, usize::MAX);
    page.layout.span = None;
    Ok(vec![alert::list(&page.layout.links, &firing, page.query::<Paging>()?.page)])
}

pub fn receivers(page: &mut PageRequest) -> Views {
    let figures = page.figures(Only::Plant)?;
    let hosts = receiver::hosts(&page.snapshot.report, &figures, false);
    Ok(vec![receiver::list(&page.layout.links, &hosts, &figures, page.query::<Paging>()?.page)])
}

pub fn plant(page: &mut PageRequest) -> Views {
    page.layout.span = None;
    Ok(vec![plant::view(
        &page.layout.links,
        page.snapshot.diagnosed(),
        page.query::<Paging>()?.page,
    )])
}

pub fn group(page: &mut PageRequest) -> Views {
    page.layout.span = None;
    let address = page.path[0].split(':').next().and_then(|it| it.parse().ok());
    let view =
        address.and_then(|it| plant::group(&page.layout.links, page.snapshot.diagnosed(), it));
    let why = "The sensor has seen no session send to it, and no host join it.";
    Ok(vec![view.ok_or_else(|| super::ErrorPage::not_found("No such group", why))?])
}
