//! Keeps one kind of object up to date by listing it and then watching it.
//!
//! kube's own watcher is not used because it does not report when a broken watch resumes, and
//! headroomd removes nodes only while its watches are known to work.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{AsyncBufReadExt, TryStreamExt};
use kube::core::params::{ListParams, WatchParams};
use kube::core::{Request, Status};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::api::{Api, ApiError, parse};
use super::cache::Cache;
use crate::model::Name;
use crate::platform::kubernetes::objects::store::{Kind, Table};

const PAGE_SIZE: u32 = 500;
/// Each watch is short, so that a connection which has silently died is soon noticed.
const WATCH_SECONDS: u32 = 50;
const WATCH_DEADLINE: Duration = Duration::from_secs(65);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const MAX_RETRY: Duration = Duration::from_secs(8);
/// This is the wait before retrying an optional kind that is forbidden or that the server lacks.
const UNAVAILABLE_RETRY: Duration = Duration::from_secs(300);

#[derive(Deserialize)]
pub struct Page<'a> {
    pub metadata: Header,
    #[serde(borrow)]
    pub items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Header {
    name: Name,
    namespace: Name,
    resource_version: String,
    r#continue: String,
}

impl Header {
    pub fn of(json: &str) -> Result<Header, ApiError> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Header,
        }
        Ok(parse::<Object>(json)?.metadata)
    }

    pub fn key(&self) -> Name {
        match self.namespace.as_str() {
            "" => self.name.clone(),
            namespace => smol_str::format_smolstr!("{namespace}/{}", self.name),
        }
    }
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: Name,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// Returns the last segment of an API path, such as `pods`.
pub fn plural(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// Lists and watches a kind for ever. After any failure it lists again, because the server may have
/// discarded the changes that were missed.
pub async fn follow<K: Kind>(api: Api, cache: Arc<Cache>) {
    let (kind, mut pause) = (plural(K::PATH), FIRST_RETRY);
    loop {
        let began = Instant::now();
        let Err(error) = list_and_watch::<K>(&api, &cache).await;
        K::table(&mut cache.state().objects).is_current = false;
        let is_new = cache.set_health(K::PATH, Some(error.message.clone())).is_none();
        match K::IF_UNAVAILABLE {
            Some(effect) if matches!(error.code, Some(403 | 404)) => {
                if is_new {
                    info!("{kind} cannot be watched, so {effect}: {error}");
                }
                *K::table(&mut cache.state().objects) = Table::default();
                sleep(UNAVAILABLE_RETRY).await;
            }
            None if is_new => {
                warn!("the watch of {kind} is broken, so nothing shrinks for now: {error}");
            }
            _ => {}
        }
        pause = if began.elapsed() > WATCH_DEADLINE { FIRST_RETRY } else { pause };
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = (pause * 2).min(MAX_RETRY);
    }
}

async fn list_and_watch<K: Kind>(api: &Api, cache: &Cache) -> Result<Infallible, ApiError> {
    let mut version = list::<K>(api, cache).await?;
    loop {
        let began = Instant::now();
        let ended = timeout(WATCH_DEADLINE, watch::<K>(api, cache, &mut version)).await;
        ended.map_err(|_| ApiError::new("the API server has gone silent"))??;
        sleep_until(began + FIRST_RETRY).await;
    }
}

/// Lists a kind, and returns the resource version to watch from. The table is updated in place to
/// save memory, and no object is removed until the last page has arrived.
async fn list<K: Kind>(api: &Api, cache: &Cache) -> Result<String, ApiError> {
    let mut unlisted = K::table(&mut cache.state().objects).keys();
    let mut params = ListParams::default().limit(PAGE_SIZE);
    params.field_selector = K::FIELDS.map(str::to_owned);
    loop {
        let answer = api.call(Request::new(K::PATH).list(&params)).await?;
        let Page { metadata, items } = parse(&answer)?;
        for json in items.into_iter().flatten().map(RawValue::get) {
            let key = Header::of(json)?.key();
            unlisted.remove(&key);
            let mut state = cache.state();
            let read = K::read(json, &mut state.objects);
            K::table(&mut state.objects).put(key, read);
        }
        if metadata.r#continue.is_empty() {
            K::table(&mut cache.state().objects).remove_all(&unlisted);
            K::table(&mut cache.state().objects).is_current = true;
            cache.set_listed(K::PATH);
            return Ok(metadata.resource_version);
        }
        params.continue_token = Some(metadata.r#continue);
    }
}

async fn watch<K: Kind>(api: &Api, cache: &Cache, version: &mut String) -> Result<(), ApiError> {
    let mut params = WatchParams::default().timeout(WATCH_SECONDS);
    params.field_selector = K::FIELDS.map(str::to_owned);
    let request = Request::new(K::PATH).watch(&params, version).map_err(ApiError::new)?;
    let mut lines = pin!(api.0.request_stream(request).await?.lines());
    if cache.set_health(K::PATH, None).is_some() {
        info!("the watch of {} works again", plural(K::PATH));
    }
    let lost = |_| ApiError::new("the connection to the API server was lost");
    while let Some(line) = lines.try_next().await.map_err(lost)? {
        let Event { r#type, object } = parse(&line)?;
        if r#type == "ERROR" {
            return Err(kube::Error::Api(Box::new(parse::<Status>(object.get())?)).into());
        }
        let header = Header::of(object.get())?;
        match r#type.as_str() {
            "ADDED" | "MODIFIED" => update::<K>(cache, header.key(), Some(object.get())),
            "DELETED" => update::<K>(cache, header.key(), None),
            _ => {}
        }
        *version = header.resource_version;
    }
    Ok(())
}

fn update<K: Kind>(cache: &Cache, key: Name, json: Option<&str>) {
    let mut state = cache.state();
    let read = json.map(|json| K::read(json, &mut state.objects));
    let table = K::table(&mut state.objects);
    let (before, was_unreadable) = (table.rows.remove(&key), table.unreadable.contains(&key));
    let after = read.as_ref().and_then(|read| read.as_ref().ok());
    let is_unreadable = matches!(read, Some(Err(_)));
    let affects_snapshot =
        was_unreadable != is_unreadable || K::affects_snapshot(before.as_deref(), after);
    // A Node whose machine is not listed, or a listed machine whose Node went, calls for a new read.
    let outdates_inventory =
        match (before.as_deref().and_then(K::provider_id), after.and_then(K::provider_id)) {
            (before, after) if before == after => false,
            (_, Some(after)) => !state.registry.lists(after),
            (before, None) => before.is_some_and(|before| state.registry.lists(before)),
        };
    let table = K::table(&mut state.objects);
    match read {
        Some(read) => table.put(key, read),
        None => _ = table.unreadable.remove(&key),
    }
    if affects_snapshot {
        cache.wake(outdates_inventory);
    }
}
