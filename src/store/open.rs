//! Opens an SQLite or PostgreSQL store. A foreign or damaged database is refused unchanged.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::{AnyConnection, AnyPool, ConnectOptions, Connection, Executor};
use tokio::time::timeout;
use tracing::warn;

use super::{Location, Store, StoreError, migrations, unusable};

const PRIVATE_FILE: u32 = 0o600;
const PRIVATE_FOLDER: u32 = 0o700;
const POSTGRES_CONNECTIONS: u32 = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The ping's timeout is long, because replacing a connection would cost a busy replica even more.
const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// The cache is only 256 KiB, because the kernel caches the file too. A larger one fills with the journal.
const SQLITE_SESSION: &str = "PRAGMA journal_mode = WAL; PRAGMA cache_size = -256";
/// The timeout makes a replica that freezes in a transaction lose its row locks before its leases.
const POSTGRES_SESSION: &str = "SET idle_in_transaction_session_timeout = '5s'; \
                                SET default_transaction_isolation = 'read committed'";

impl Store {
    /// Creates or migrates the database as needed, and locks an SQLite file against other writers.
    pub async fn open(location: &Location) -> Result<Store, StoreError> {
        let store = match location {
            Location::File(path) => {
                refuse_non_file(location, path)?;
                let lock = lock(location, path)?;
                let mut store = Store::connect_file(location, path, "rwc").await?;
                store._lock = Some(Arc::new(lock));
                if let Err(error) = store.check_file().await {
                    store.close().await;
                    return Err(error);
                }
                make_private(path);
                sqlx::raw_sql(SQLITE_SESSION).execute(&store.pool).await?;
                store
            }
            Location::Postgres(url) => Store::connect_postgres(location, url).await?,
        };
        migrations::migrate(&store).await?;
        if let Err(error) = store.mask_stored_commands().await {
            warn!(%error, "the values of commands that were refused earlier could not be erased");
        }
        Ok(store)
    }

    /// Opens an empty store that lasts only as long as the process.
    pub async fn in_memory() -> Result<Store, StoreError> {
        let store =
            Store::connect_sqlite(&Location::File(":memory:".into()), "sqlite::memory:").await?;
        migrations::migrate(&store).await?;
        Ok(store)
    }

    /// Opens an existing store without locking or migrating it, so a daemon may be using it too.
    pub async fn open_to_read(location: &Location) -> Result<Store, StoreError> {
        let missing = || StoreError::Missing(location.to_string());
        let store = match location {
            Location::File(path) if !path.exists() => return Err(missing()),
            Location::File(path) => {
                refuse_non_file(location, path)?;
                Store::connect_file(location, path, "ro").await?
            }
            Location::Postgres(url) => Store::connect_postgres(location, url).await?,
        };
        let format = migrations::format_version(&store, &mut *store.pool.acquire().await?).await?;
        if format == 0 { Err(missing()) } else { Ok(store) }
    }

    /// Works like `open`, but fails if there is no store, so a mistyped `--state` creates nothing.
    pub async fn open_existing(location: &Location) -> Result<Store, StoreError> {
        Store::open_to_read(location).await?.close().await;
        Store::open(location).await
    }

    /// Returns a handle to the same PostgreSQL store, with a connection that no other handle uses.
    pub fn with_own_connection(&self) -> Store {
        let options = (*self.pool.connect_options()).clone();
        Store { pool: postgres_pool(options, 1), ..self.clone() }
    }

    /// Closes the connections, but does not wait long for a database that has stopped answering.
    pub async fn close(&self) {
        _ = timeout(CONNECT_TIMEOUT / 2, self.pool.close()).await;
    }

    fn from_pool(location: &Location, pool: AnyPool) -> Store {
        Store { pool, location: Arc::new(location.clone()), lease: None, _lock: None }
    }

    async fn connect_file(
        location: &Location,
        path: &Path,
        mode: &str,
    ) -> Result<Store, StoreError> {
        let path = std::path::absolute(path).map_err(|cause| unusable(location, cause))?;
        let url = Url::from_file_path(path).map_err(|()| unusable(location, "it is no path"))?;
        Store::connect_sqlite(location, &format!("sqlite://{}?mode={mode}", url.path())).await
    }

    async fn connect_sqlite(location: &Location, url: &str) -> Result<Store, StoreError> {
        sqlx::any::install_default_drivers();
        // One connection is enough: SQLite allows one writer, and each connection costs a thread.
        let pool = AnyPoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None);
        let pool = pool.connect(url).await.map_err(|cause| unusable(location, cause))?;
        Ok(Store::from_pool(location, pool))
    }

    async fn connect_postgres(location: &Location, url: &Url) -> Result<Store, StoreError> {
        sqlx::any::install_default_drivers();
        let options = AnyConnectOptions::from_url(url)?;
        // Connect once directly, because a pool retries until it times out and hides the cause.
        let tried = timeout(CONNECT_TIMEOUT, AnyConnection::connect_with(&options)).await;
        let tried = tried.map_err(|_| unusable(location, "the server does not answer"))?;
        tried.map_err(|cause| unusable(location, cause))?.close().await?;
        Ok(Store::from_pool(location, postgres_pool(options, POSTGRES_CONNECTIONS)))
    }

    async fn check_file(&self) -> Result<(), StoreError> {
        let mut connection = self.pool.acquire().await?;
        migrations::format_version(self, &mut connection).await?;
        let verdict = sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&mut *connection).await;
        match verdict.unwrap_or_else(|error| error.to_string()) {
            verdict if verdict == "ok" => Ok(()),
            verdict => Err(unusable(
                &self.location,
                format!(
                    "it is damaged ({}); restore it from a backup, or move it away to start afresh",
                    verdict.replace('\n', " ")
                ),
            )),
        }
    }
}

fn postgres_pool(options: AnyConnectOptions, connections: u32) -> AnyPool {
    AnyPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(CONNECT_TIMEOUT)
        .after_connect(|connection, _| {
            Box::pin(async move { connection.execute(POSTGRES_SESSION).await.map(drop) })
        })
        // The pool's own ping has no timeout, so a dead connection would never leave the pool.
        .after_release(|connection, _| {
            Box::pin(async move {
                let answer = timeout(PING_TIMEOUT, connection.ping()).await;
                answer.map_err(io::Error::from)?.map(|()| true)
            })
        })
        .connect_lazy_with(options)
}

/// SQLite would only report an I/O error for a folder or a device, and would wait for ever on a pipe.
fn refuse_non_file(location: &Location, path: &Path) -> Result<(), StoreError> {
    let cause = if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        let example = path.join("state.db");
        format!("it is a folder; name a file in it, such as {}", example.display())
    } else if path.exists() && !path.is_file() {
        "it is a device, a pipe or a socket; name an ordinary file".to_owned()
    } else {
        return Ok(());
    };
    Err(unusable(location, cause))
}

/// Locks the SQLite file. The operating system releases the lock even if the process is killed.
fn lock(location: &Location, path: &Path) -> Result<File, StoreError> {
    let failed = |cause: io::Error| unusable(location, cause);
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER).create(folder).map_err(failed)?;
    }
    let create =
        |path: &Path| File::options().append(true).create(true).mode(PRIVATE_FILE).open(path);
    // SQLite would create the file world-readable. It copies this mode to its -wal and -shm files.
    if !path.exists() {
        create(path).map_err(failed)?;
    }
    // Resolve symbolic links, so that every path to the file uses the same lock.
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let lock = create(&real.with_added_extension("lock")).map_err(failed)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => StoreError::InUse(location.to_string()),
        TryLockError::Error(cause) => failed(cause),
    })?;
    Ok(lock)
}

/// Removes other users' access to an existing SQLite file and to the files beside it.
fn make_private(path: &Path) {
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    for suffix in ["", "-wal", "-shm", ".lock"] {
        let mut file = real.clone().into_os_string();
        file.push(suffix);
        let is_open_to_others =
            |found: fs::Metadata| found.is_file() && found.permissions().mode() & 0o077 != 0;
        if fs::metadata(&file).is_ok_and(is_open_to_others)
            && let Err(error) = fs::set_permissions(&file, Permissions::from_mode(PRIVATE_FILE))
        {
            warn!(%error, "other users can read {}; run chmod 600 on it as its owner", file.display());
        }
    }
}
