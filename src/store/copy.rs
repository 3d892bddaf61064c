//! The way from SQLite to PostgreSQL.

use std::pin::pin;

use futures_util::TryStreamExt;
use serde_json::{Map, Value};
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Column, Row};

use super::{Store, StoreError};

const TABLES: [&str; 5] = ["documents", "decisions", "journal", "commands", "demand"];
const ROWS_AT_ONCE: usize = 500;

impl Store {
    /// Copies all of a file into this shared state, or nothing. Gives the clusters and the rows.
    pub async fn copy_from(&self, file: &Store) -> Result<(Vec<String>, u64), StoreError> {
        let listing = "SELECT DISTINCT cluster FROM documents ORDER BY cluster";
        let clusters: Vec<String> = sqlx::query_scalar(listing).fetch_all(&file.pool).await?;
        let roster = self.roster().await?;
        let mut transaction = self.pool.begin().await?;
        let present: Vec<String> = sqlx::query_scalar(listing).fetch_all(&mut *transaction).await?;
        for cluster in &clusters {
            roster.check_unserved(cluster)?;
            if present.contains(cluster) {
                let (place, cluster) = (self.location.to_string(), cluster.clone());
                return Err(StoreError::Occupied { place, cluster });
            }
            // Until the commit, this keeps a replica that starts meanwhile from taking the cluster.
            let lock = "INSERT INTO leases (cluster, epoch) VALUES ($1, 0) \
                        ON CONFLICT (cluster) DO UPDATE SET epoch = leases.epoch + 1, holder = NULL";
            sqlx::query(lock).bind(cluster).execute(&mut *transaction).await?;
        }
        let mut copied = 0;
        for table in TABLES {
            let rows = sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}")));
            let mut batches = pin!(rows.fetch(&file.pool).try_chunks(ROWS_AT_ONCE));
            while let Some(batch) = batches.try_next().await.map_err(|failed| failed.1)? {
                let batch = batch.iter().map(as_json).collect::<sqlx::Result<Value>>()?;
                let insert = sqlx::query(AssertSqlSafe(format!(
                    "INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $1::json)"
                )));
                let done = insert.bind(batch.to_string()).execute(&mut *transaction).await?;
                copied += done.rows_affected();
            }
        }
        transaction.commit().await?;
        Ok((clusters, copied))
    }
}

fn as_json(row: &AnyRow) -> sqlx::Result<Value> {
    let field = |index: usize| {
        (row.try_get::<Option<i64>, _>(index).map(Value::from))
            .or_else(|_| row.try_get::<f64, _>(index).map(Value::from))
            .or_else(|_| row.try_get::<String, _>(index).map(Value::from))
    };
    let named =
        row.columns().iter().map(|column| Ok((column.name().to_owned(), field(column.ordinal())?)));
    named.collect::<sqlx::Result<Map<String, Value>>>().map(Value::Object)
}
