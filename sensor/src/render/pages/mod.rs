//! The report as HTML. One set of views makes the daemon's pages, the one-file report and a saved
//! alert; only their links differ.

pub mod alert;
mod charts;
pub mod file;
mod findings;
mod frame;
pub mod history;
mod links;
pub mod loss;
pub mod manual;
pub mod model;
pub mod overview;
mod parts;
pub mod receiver;
pub mod session;
pub mod session_list;
mod sight;

pub use frame::{Frame, Tab, View, policy, sha256};
pub use links::Links;
pub use parts::{notice, sign_in};
