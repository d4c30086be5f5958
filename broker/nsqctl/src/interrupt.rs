//! Signals. They have their usual effect, except that no helper process is left behind, and that a
//! command may ask to clean up first.

use std::{
    process::{self, Child},
    sync::{Mutex, Once},
};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

static HELPER: Mutex<Option<Child>> = Mutex::new(None);
static CLEANER: Mutex<Option<oneshot::Sender<()>>> = Mutex::new(None);

/// Ends `helper` when this process ends.
pub fn adopt(helper: Child) {
    listen();
    *HELPER.lock().expect("nothing panics with it") = Some(helper);
}

pub fn end_helper() {
    if let Some(mut helper) = HELPER.lock().expect("nothing panics with it").take() {
        helper.kill().ok();
        helper.wait().ok();
    }
}

/// Takes the next signal. The one after it ends the process.
pub fn next() -> oneshot::Receiver<()> {
    listen();
    let (cleaner, signalled) = oneshot::channel();
    *CLEANER.lock().expect("nothing panics with it") = Some(cleaner);
    signalled
}

fn listen() {
    static LISTENING: Once = Once::new();
    LISTENING.call_once(|| {
        for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
            let Ok(mut signals) = signal(kind) else { continue };
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    let cleaner = CLEANER.lock().expect("nothing panics with it").take();
                    if cleaner.is_none_or(|cleaner| cleaner.send(()).is_err()) {
                        end_helper();
                        process::exit(128 + kind.as_raw_value());
                    }
                }
            });
        }
    });
}
