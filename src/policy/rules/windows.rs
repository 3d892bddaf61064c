//! Refuses weekly windows that are almost certainly typing mistakes.

use crate::model::Span;
use crate::policy::{Checker, Window, WindowLine};

/// A cluster needs more than this to start its nodes and then do any work.
const MAX_UNUSABLE_GAP: Span = Span::hours(1);
/// A single window such as `Sat:14:00-Sat:10:00` is accepted if it leaves the cluster on for no more
/// than this. As a mistyped overnight window it would mean a night of 18 hours or more.
const MAX_DELIBERATE_GAP: Span = Span::hours(6);

pub(super) fn check_shutdown(check: &mut Checker, lines: &[WindowLine]) {
    let windows = &WindowLine::flatten(lines)[..];
    let is_deliberate =
        matches!(windows, [only] if Span::WEEK - only.length() <= MAX_DELIBERATE_GAP);
    if windows.is_empty() || !is_deliberate && !check_days(check, lines) {
        return;
    }
    if Window::gaps(windows).iter().all(|gap| gap.length() <= MAX_UNUSABLE_GAP) {
        check.fail(
            "time_windows",
            "these windows never leave the cluster on for more than an hour; check the day on which \
             each ends, as in \"Mon:20:00-Tue:06:00\", or set max_nodes = 0 to keep a pool off",
        );
    }
}

/// Refuses each window that ends earlier on the day on which it starts, since it would last almost
/// a week. Returns true if no window was refused.
pub(super) fn check_days(check: &mut Checker, lines: &[WindowLine]) -> bool {
    let mut passed = true;
    for (index, line) in lines.iter().enumerate() {
        let [window] = &line.windows[..] else { continue };
        let Some(overnight) = window.overnight_reading() else { continue };
        let [first, second] = window.halves();
        let message = format!(
            "`{window}` ends earlier on the day on which it starts, so it lasts {} of the week's 168 \
             hours; did you mean `{overnight}`? If not, write it as \"{first}\", \"{second}\"",
            (window.length().as_seconds() / 36.0).round() / 100.0
        );
        check.within("time_windows", |check| check.fail(&index.to_string(), message));
        passed = false;
    }
    passed
}
