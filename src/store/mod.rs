//! What outlives the process: the journal, each cluster's memory, and its history of demand.

mod history;
mod journal;
mod migrations;

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use sqlx::sqlite::{
    SqliteConnectOptions, SqliteJournalMode, SqlitePool, SqlitePoolOptions, SqliteSynchronous,
};

pub use history::RecordedTask;
pub use journal::{Decision, Entry};

use crate::model::Time;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}: another headroomd is using this state; stop it, or pass a different --state")]
    InUse(PathBuf),
    #[error(
        "{path}: the state has format {found}, and this version reads up to {known}; upgrade headroomd"
    )]
    Newer { path: PathBuf, found: i64, known: i64 },
    #[error("{0}: this database is not a headroomd state; pass a different --state")]
    Foreign(PathBuf),
    #[error("{0}: there is no state here; pass the --state that the daemon runs with")]
    Missing(PathBuf),
    #[error("{path}: cannot open the state: {cause}")]
    Unusable { path: PathBuf, cause: String },
    #[error("the state cannot be read or written: {0}")]
    Database(#[from] sqlx::Error),
    #[error("the stored state is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

/// A cluster's memory, as JSON.
#[derive(Clone, Copy, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Document {
    /// The planner's.
    Memory,
    /// The loop's: what it has written, and what it has been told.
    Ledger,
}

pub type Documents = Vec<(Document, String)>;

#[derive(Debug)]
pub struct Store {
    pool: SqlitePool,
    /// The system drops the lock with the process, however that ends.
    _lock: Option<File>,
}

impl Store {
    /// Opens the state for one writer, creating or migrating it as needed.
    pub async fn open(path: &Path) -> Result<Store, StoreError> {
        let unusable = |cause: std::io::Error| StoreError::Unusable {
            path: path.to_owned(),
            cause: cause.to_string(),
        };
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder).map_err(unusable)?;
        }
        // A link must lead to the same lock.
        let real = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let lock = File::create(real.with_added_extension("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(path.to_owned()),
            TryLockError::Error(cause) => unusable(cause),
        })?;
        if path.exists() {
            // Looks before anything is written, even the journal mode.
            let looking = connect(path, SqliteConnectOptions::new()).await?;
            let format = migrations::format_of(&looking, path).await;
            looking.close().await;
            format?;
        }
        let options = SqliteConnectOptions::new().create_if_missing(true);
        let pool = connect(
            path,
            options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full),
        )
        .await?;
        migrations::migrate(&pool, path).await?;
        Ok(Store { pool, _lock: Some(lock) })
    }

    /// A state that ends with the process.
    pub async fn in_memory() -> Result<Store, StoreError> {
        let path = Path::new(":memory:");
        let pool = connect(path, SqliteConnectOptions::new().in_memory(true)).await?;
        migrations::migrate(&pool, path).await?;
        Ok(Store { pool, _lock: None })
    }

    /// Opens the state beside a running daemon.
    pub async fn open_to_read(path: &Path) -> Result<Store, StoreError> {
        if !path.exists() {
            return Err(StoreError::Missing(path.to_owned()));
        }
        let pool = connect(path, SqliteConnectOptions::new().read_only(true)).await?;
        if migrations::format_of(&pool, path).await? == 0 {
            return Err(StoreError::Missing(path.to_owned()));
        }
        Ok(Store { pool, _lock: None })
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    pub async fn load<T: DeserializeOwned>(
        &self,
        cluster: &str,
        document: Document,
    ) -> Result<Option<T>, StoreError> {
        let body: Option<String> =
            sqlx::query_scalar("SELECT body FROM documents WHERE cluster = $1 AND kind = $2")
                .bind(cluster)
                .bind(<&str>::from(document))
                .fetch_optional(&self.pool)
                .await?;
        Ok(body.map(|body| serde_json::from_str(&body)).transpose()?)
    }

    /// Stores the documents, and the decision's intents if there is one, in one transaction.
    pub async fn save(
        &self,
        cluster: &str,
        now: Time,
        documents: &Documents,
        decision: Option<&Decision>,
    ) -> Result<(), StoreError> {
        let mut transaction = self.pool.begin().await?;
        for (document, body) in documents {
            sqlx::query(
                "INSERT INTO documents (cluster, kind, saved, body) VALUES ($1, $2, $3, $4) \
                 ON CONFLICT (cluster, kind) DO UPDATE SET saved = excluded.saved, body = excluded.body",
            )
            .bind(cluster)
            .bind(<&str>::from(document))
            .bind(now.millis())
            .bind(body)
            .execute(&mut *transaction)
            .await?;
        }
        if let Some(decision) = decision {
            journal::insert(&mut transaction, cluster, decision).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Keeps the journal and the history within their bounds.
    pub async fn prune(&self, cluster: &str, now: Time) -> Result<(), StoreError> {
        self.prune_journal(cluster).await?;
        self.prune_history(cluster, now).await
    }
}

async fn connect(path: &Path, options: SqliteConnectOptions) -> Result<SqlitePool, StoreError> {
    // SQLite has one writer at a time anyway, and each connection costs a thread and a cache.
    let pool = SqlitePoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None);
    let connected =
        pool.connect_with(options.filename(path).busy_timeout(Duration::from_secs(5))).await;
    connected
        .map_err(|cause| StoreError::Unusable { path: path.to_owned(), cause: cause.to_string() })
}
