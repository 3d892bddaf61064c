//! One layer laid over another.

use serde_json::{Value, json};

use super::Layer;

impl Layer {
    /// Raises the pool bounds that this layer sets to those of `below`.
    pub(super) fn keep_bounds_of(&mut self, below: &Layer) {
        for (name, pool) in self.pools.iter_mut().flatten() {
            let Some(below) = below.pools.as_ref().and_then(|pools| pools.get(name)) else {
                continue;
            };
            pool.min_nodes = pool.min_nodes.max(pool.min_nodes.and(below.min_nodes));
            pool.max_nodes = pool.max_nodes.max(pool.max_nodes.and(below.max_nodes));
        }
    }

    /// This layer with `top` over it. Tables merge key by key; anything else is replaced.
    pub fn under(&self, top: &Layer) -> Layer {
        let mut merged = json!(self);
        overlay(&mut merged, json!(top));
        serde_json::from_value(merged).unwrap_or_else(|_| self.clone())
    }
}

fn overlay(bottom: &mut Value, top: Value) {
    match (bottom, top) {
        (_, Value::Null) => {}
        (Value::Object(bottom), Value::Object(top)) => {
            for (key, value) in top {
                overlay(bottom.entry(key).or_insert(Value::Null), value);
            }
        }
        (bottom, top) => *bottom = top,
    }
}
