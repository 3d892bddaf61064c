//! Who asked for what, and what came of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Documents, Store, StoreError, put_documents, storable};
use crate::model::Time;

const COMMANDS_KEPT: i64 = 2_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CommandRecord {
    pub time: Time,
    pub id: Option<String>,
    /// The way by which it came and, over HTTP, the sender's address and the name that it gave.
    pub by: String,
    /// JSON, cut off after 4,096 characters.
    pub command: String,
    /// `obeyed` or `refused`.
    pub outcome: String,
    /// The answer that the sender got.
    pub detail: String,
}

type Row = (i64, Option<String>, String, String, String, String);

fn record((time, id, by, command, outcome, detail): Row) -> CommandRecord {
    CommandRecord { time: Time::from_millis(time), id, by, command, outcome, detail }
}

fn abridged(text: &str) -> String {
    storable(&format!("{text:.4096}"))
}

impl Store {
    /// `documents` hold the command's effect, if it had any.
    pub async fn save_command(
        &self,
        cluster: &str,
        documents: &Documents,
        command: &CommandRecord,
    ) -> Result<(), StoreError> {
        let mut transaction = self.begin(cluster).await?;
        self.timed(async {
            put_documents(&mut transaction, cluster, command.time, documents).await?;
            sqlx::query(
                "INSERT INTO commands (cluster, number, time, id, asked_by, command, outcome, detail) \
                 SELECT $1, COALESCE(MAX(number), 0) + 1, $2, $3, $4, $5, $6, $7 FROM commands WHERE cluster = $1",
            )
            .bind(cluster)
            .bind(command.time.millis())
            .bind(command.id.as_deref().map(abridged))
            .bind(abridged(&command.by))
            .bind(abridged(&command.command))
            .bind(&command.outcome)
            .bind(abridged(&command.detail))
            .execute(&mut *transaction)
            .await?;
            let oldest = "DELETE FROM commands WHERE cluster = $1 AND number <= (SELECT MAX(number) FROM commands WHERE cluster = $1) - $2";
            sqlx::query(oldest).bind(cluster).bind(COMMANDS_KEPT).execute(&mut *transaction).await?;
            transaction.commit().await
        })
        .await
    }

    /// The latest `limit`, oldest first.
    pub async fn commands(
        &self,
        cluster: &str,
        limit: u32,
    ) -> Result<Vec<CommandRecord>, StoreError> {
        let query = sqlx::query_as(
            "SELECT time, id, asked_by, command, outcome, detail FROM commands \
             WHERE cluster = $1 ORDER BY number DESC LIMIT $2",
        );
        let rows = query.bind(cluster).bind(i64::from(limit)).fetch_all(&self.pool);
        Ok(self.timed(rows).await?.into_iter().rev().map(record).collect())
    }

    /// The last command with this id, if it came no earlier than `since`.
    pub async fn command(
        &self,
        cluster: &str,
        id: &str,
        since: Time,
    ) -> Result<Option<CommandRecord>, StoreError> {
        let query = sqlx::query_as(
            "SELECT time, id, asked_by, command, outcome, detail FROM commands \
             WHERE cluster = $1 AND id = $2 AND time >= $3 ORDER BY number DESC LIMIT 1",
        );
        let query = query.bind(cluster).bind(abridged(id)).bind(since.millis());
        Ok(self.timed(query.fetch_optional(&self.pool)).await?.map(record))
    }
}
