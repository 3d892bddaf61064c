//! Rebuilds whatever was made from secret files, such as a client, when those files change.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{info, warn};

const READ_EVERY: Duration = Duration::from_secs(2);

type Build<T> = Box<dyn Fn() -> Result<T, String> + Send + Sync>;
/// A hash of each file's contents, or `None` for a file that is empty or cannot be read.
type Hashes = Vec<Option<u64>>;

/// A value that follows the files it is built from. While they are unusable, as they may be halfway
/// through a rotation, the earlier value stays in use.
pub struct Rotating<T> {
    /// The log calls the files' contents by this name, such as `certificate`.
    what: &'static str,
    files: Vec<PathBuf>,
    build: Build<T>,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: Arc<T>,
    built_from: Hashes,
    read_at: Instant,
    /// This says why the files could not be used at the last read.
    fault: Option<String>,
}

impl<T> Rotating<T> {
    pub fn new(
        what: &'static str,
        files: Vec<PathBuf>,
        build: impl Fn() -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<Rotating<T>, String> {
        // The files are hashed first, so that a change during the build is noticed later.
        let built_from = hashes(&files);
        let value = Arc::new(build()?);
        let state = State { value, built_from, read_at: Instant::now(), fault: None };
        Ok(Rotating { what, files, build: Box::new(build), state: Mutex::new(state) })
    }

    pub fn current(&self) -> Arc<T> {
        let mut state = self.state.lock();
        if state.read_at.elapsed() >= READ_EVERY {
            let fault = self.refresh(&mut state).err();
            if let Some(cause) = fault.as_ref().filter(|_| fault != state.fault) {
                warn!(cause, "the earlier {} stays in use", self.what);
            }
            (state.read_at, state.fault) = (Instant::now(), fault);
        }
        state.value.clone()
    }

    fn refresh(&self, state: &mut State<T>) -> Result<(), String> {
        let found = hashes(&self.files);
        if found == state.built_from {
            return Ok(());
        }
        let mut changes = self.files.iter().zip(state.built_from.iter().zip(&found));
        if let Some((file, _)) = changes.find(|(_, (old, new))| old.is_some() && new.is_none()) {
            return Err(format!("{} is empty or cannot be read", file.display()));
        }
        state.value = Arc::new((self.build)()?);
        state.built_from = found;
        info!("the new {} is in use", self.what);
        Ok(())
    }
}

/// Contents are compared and not times, since a copy or a switched link can keep a file's time.
fn hashes(files: &[PathBuf]) -> Hashes {
    let hash = |file: &PathBuf| {
        // Reading a pipe would use up the secret in it.
        let bytes = file.is_file().then(|| fs::read(file).ok())??;
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        (!bytes.is_empty()).then(|| hasher.hash_one(bytes))
    };
    files.iter().map(hash).collect()
}
