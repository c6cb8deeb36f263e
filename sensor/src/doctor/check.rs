//! The result of one check, and how it is printed.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grade {
    Ok,
    /// The sensor will run, but may be slower or see less than it could.
    Warning,
    /// The sensor will not start, or will see nothing.
    Failure,
}

#[derive(Debug)]
pub struct Check {
    pub grade: Grade,
    subject: &'static str,
    found: String,
    fix: Option<String>,
}

impl Check {
    pub fn ok(subject: &'static str, found: impl Into<String>) -> Check {
        Check { grade: Grade::Ok, subject, found: found.into(), fix: None }
    }

    pub fn warning(subject: &'static str, found: impl Into<String>) -> Check {
        Check { grade: Grade::Warning, ..Check::ok(subject, found) }
    }

    pub fn failure(subject: &'static str, found: impl Into<String>) -> Check {
        Check { grade: Grade::Failure, ..Check::ok(subject, found) }
    }

    /// Adds the fix: a command if there is one, or else advice.
    pub fn fix(self, how: impl Into<String>) -> Check {
        Check { fix: Some(how.into()), ..self }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let grade = match self.grade {
            Grade::Ok => "ok",
            Grade::Warning => "warning",
            Grade::Failure => "FAILURE",
        };
        write!(f, "{grade:<9}{:<14}{}", self.subject, self.found)?;
        match &self.fix {
            Some(how) => write!(f, "\n{:23}fix: {how}", ""),
            None => Ok(()),
        }
    }
}
