//! Where the table goes, with a progress line under it on a terminal.

use std::io::{self, Write};
use std::time::Instant;

use farwarp_netsim::terminal::{has_colour, is_interactive};

const CLEAR_LINE: &str = "\r\x1b[2K";
const BAR_WIDTH: usize = 20;

pub struct Console {
    /// Standard output carries an export, so the table goes to standard error.
    aside: bool,
    shows_progress: bool,
    started: Instant,
    /// Whoever read the table has gone.
    closed: bool,
}

impl Console {
    pub fn new(aside: bool) -> Self {
        Self {
            aside,
            shows_progress: is_interactive(&io::stderr())
                && (aside || is_interactive(&io::stdout())),
            started: Instant::now(),
            closed: false,
        }
    }

    pub fn has_colour(&self) -> bool {
        match self.aside {
            true => has_colour(&io::stderr()),
            false => has_colour(&io::stdout()),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn print(&mut self, text: &str) {
        self.clear();
        let mut stream: Box<dyn Write> = match self.aside {
            true => Box::new(io::stderr()),
            false => Box::new(io::stdout()),
        };
        let written = stream.write_all(text.as_bytes());
        self.closed |= written.and_then(|()| stream.flush()).is_err();
    }

    pub fn progress(&self, done: usize, total: usize, activity: &str) {
        if self.shows_progress {
            let bar = "━".repeat(done * BAR_WIDTH / total.max(1));
            let seconds = self.started.elapsed().as_secs();
            let line = format!("{bar:┈<BAR_WIDTH$} {done}/{total} {seconds} s  {activity}");
            // Wrapping is off meanwhile, since only one line can be cleared.
            _ = write!(io::stderr(), "{CLEAR_LINE}\x1b[?7l{line}\x1b[?7h");
        }
    }

    pub fn clear(&self) {
        if self.shows_progress {
            _ = io::stderr().write_all(CLEAR_LINE.as_bytes());
        }
    }
}
