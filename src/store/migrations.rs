//! The state's format. Each entry takes it one version further, and a released one never changes.

use std::path::Path;

use sqlx::SqlitePool;

use super::StoreError;

const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];

/// Zero for a database that is still empty.
pub(super) async fn format_of(pool: &SqlitePool, path: &Path) -> Result<i64, StoreError> {
    let tables: Vec<String> =
        sqlx::query_scalar("SELECT name FROM sqlite_schema WHERE type = 'table'")
            .fetch_all(pool)
            .await
            .map_err(|cause| StoreError::Unusable {
                path: path.to_owned(),
                cause: cause.to_string(),
            })?;
    if tables.is_empty() {
        return Ok(0);
    }
    if !tables.iter().any(|table| table == "headroomd_format") {
        return Err(StoreError::Foreign(path.to_owned()));
    }
    let found: i64 =
        sqlx::query_scalar("SELECT version FROM headroomd_format").fetch_one(pool).await?;
    let known = MIGRATIONS.len() as i64;
    if found > known {
        return Err(StoreError::Newer { path: path.to_owned(), found, known });
    }
    Ok(found)
}

pub(super) async fn migrate(pool: &SqlitePool, path: &Path) -> Result<(), StoreError> {
    let found = format_of(pool, path).await?;
    for (version, statements) in (1..).zip(MIGRATIONS).filter(|&(version, _)| version > found) {
        let mut transaction = pool.begin().await?;
        sqlx::raw_sql(*statements).execute(&mut *transaction).await?;
        sqlx::query("UPDATE headroomd_format SET version = $1")
            .bind(version)
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
    }
    Ok(())
}
