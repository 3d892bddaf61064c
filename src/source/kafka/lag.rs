//! Measures a consumer group's lag: the number of messages that it has not yet committed.

use std::collections::BTreeMap;

use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use crate::net::kafka::{Brokers, Partition, REQUEST_TIMEOUT, Reader, blocking};
use crate::policy::{KafkaLag, Rotating};
use crate::source::query::{Query, Reading};

/// Offsets by topic and partition. A partition without an offset is left out.
type Offsets = BTreeMap<Partition, i64>;

pub struct Lag {
    reader: Rotating<Reader>,
    query: KafkaLag,
}

impl Lag {
    pub fn new(brokers: &Brokers, query: &KafkaLag) -> Result<Lag, String> {
        let group = query.group.clone();
        let reader = Reader::rotating(brokers, move |brokers| Reader::non_member(brokers, &group))?;
        Ok(Lag { reader, query: query.clone() })
    }
}

#[async_trait::async_trait]
impl Query for Lag {
    async fn read(&self) -> Result<Reading, String> {
        let (reader, query) = (self.reader.current(), self.query.clone());
        blocking(move || lag(&reader, &query)).await.map(Reading::current)
    }
}

fn lag(reader: &Reader, query: &KafkaLag) -> Result<f64, String> {
    let partitions = reader.partitions(&query.topics)?;
    // Kafka accepts "beginning" and "end" as timestamps, so one request covers all partitions.
    let ends = |end: Offset| {
        reader.query(|consumer| {
            let mut asked = partitions.clone();
            asked.set_all_offsets(end)?;
            offsets(&consumer.offsets_for_times(asked, REQUEST_TIMEOUT)?)
        })
    };
    let committed = reader.query(|consumer| {
        offsets(&consumer.committed_offsets(partitions.clone(), REQUEST_TIMEOUT)?)
    })?;
    let (first, last) = (ends(Offset::Beginning)?, ends(Offset::End)?);
    if last.is_empty() || last.len() < partitions.count() {
        return Err("the brokers did not give the end of every partition".to_owned());
    }
    let behind = |(partition, end): (_, &i64)| {
        // Messages that retention has deleted do not count as lag.
        let next = committed.get(partition).max(first.get(partition)).unwrap_or(&0);
        end.saturating_sub(*next).max(0) as f64
    };
    let lag: f64 = last.iter().map(behind).sum();
    // A misspelt group would otherwise report the whole topic as lag, and launch nodes for it.
    if committed.is_empty() && lag > 0.0 {
        return Err(format!("group `{}` has committed no offset; check its name", query.group));
    }
    Ok(lag)
}

fn offsets(list: &TopicPartitionList) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    for entry in list.elements() {
        entry.error()?;
        if let Offset::Offset(offset) = entry.offset() {
            offsets.insert((entry.topic().to_owned(), entry.partition()), offset);
        }
    }
    Ok(offsets)
}
