//! Counts loss by the minute. Findings judge single minutes, so that a long healthy past does not
//! dilute an incident.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::config::AlertConfig;
use crate::prefetch;
use crate::report::LossPeriod;
use crate::time::Time;

const LENGTH: Duration = Duration::from_secs(60);
/// How many of the latest periods are kept, besides the worst period for each measure.
const LATEST: usize = 2;

#[derive(Default)]
pub struct Periods {
    /// Oldest first. Snapshots share them.
    pub all: SmallVec<[Arc<LossPeriod>; 2]>,
    /// The session's count of unseen originals before the current period.
    unseen_before: Option<u64>,
    /// From the config, as of the last sweep.
    notable_loss_ratio: f64,
}

impl Periods {
    #[inline]
    pub fn prefetch(&self) {
        self.all.last().into_iter().for_each(|latest| prefetch::whole(&**latest));
    }

    /// The current period. Starts a new one if the latest is a minute old.
    #[inline]
    pub fn at(&mut self, now: Time) -> &mut LossPeriod {
        if self.all.last().is_none_or(|latest| latest.began + LENGTH <= now) {
            self.begin(now);
        }
        let latest = self.all.len() - 1;
        let period = Arc::make_mut(&mut self.all[latest]);
        period.last_packet = now;
        period
    }

    #[cold]
    fn begin(&mut self, now: Time) {
        self.keep_latest_and_worst();
        self.all.reserve_exact(1);
        self.all.push(Arc::new(LossPeriod { began: now, ..LossPeriod::default() }));
        self.unseen_before = None;
    }

    /// Never starts a period: an outcome belongs to the packets of some seconds before.
    pub fn latest(&mut self) -> Option<&mut LossPeriod> {
        self.all.last_mut().map(Arc::make_mut)
    }

    fn keep_latest_and_worst(&mut self) {
        let worst = LossPeriod::MEASURES.map(|measure| {
            let with_any = self.all.iter().filter(|period| measure(period) > 0);
            with_any.max_by_key(|period| period.rank(measure(period))).map(|period| period.began)
        });
        let latest = self.all.iter().rev().take(LATEST - 1).map(|period| period.began).min();
        let is_kept = |it: &LossPeriod| Some(it.began) >= latest || worst.contains(&Some(it.began));
        let dropped: Vec<_> = self.all.iter().filter(|period| !is_kept(period)).cloned().collect();
        self.all.retain(|period| is_kept(period));
        dropped.iter().for_each(|period| self.keep_times(period));
    }

    /// A fault may last for more periods than are kept. So a dropped period leaves its times with
    /// the kept periods that show the same fault.
    fn keep_times(&mut self, dropped: &LossPeriod) {
        let sightings = Vec::from_iter(dropped.sightings(self.notable_loss_ratio));
        for kept in &mut self.all {
            let own = Vec::from_iter(kept.sightings(self.notable_loss_ratio));
            for &sighting in &sightings {
                if let Some(both) = own.iter().find_map(|own| own.joined(sighting)) {
                    let times = &mut Arc::make_mut(kept).dropped;
                    times.retain(|it| it.joined(both).is_none());
                    times.reserve_exact(1);
                    times.push(both);
                }
            }
        }
    }

    /// `unseen` counts all of the session's unseen originals, and `old_unseen` those that nobody
    /// will NAK any more.
    pub fn sweep(
        &mut self,
        now: Time,
        (unseen, old_unseen): (u64, u64),
        usual_rate: u64,
        config: &AlertConfig,
    ) {
        self.notable_loss_ratio = config.notable_loss_ratio;
        let Some(open) = self.all.last_mut().filter(|latest| now < latest.began + LENGTH) else {
            return;
        };
        let unseen = unseen.saturating_sub(*self.unseen_before.get_or_insert(old_unseen));
        if unseen != open.unseen || usual_rate > open.usual_rate {
            let open = Arc::make_mut(open);
            (open.unseen, open.usual_rate) = (unseen, usual_rate.max(open.usual_rate));
        }
    }

    /// Returns whether any period was dropped.
    pub fn drop_older(&mut self, than: Time) -> bool {
        let has_older = self.all.first().is_some_and(|oldest| oldest.last_packet < than);
        if has_older {
            self.all.retain(|period| period.last_packet >= than);
        }
        has_older
    }
}
