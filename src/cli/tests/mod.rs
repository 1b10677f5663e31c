//! What the user reads: the help, the manual and each kind of report.

mod manual;
mod reports;
