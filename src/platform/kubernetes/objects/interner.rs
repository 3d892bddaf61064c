//! Shares one allocation among equal values, which keeps large clusters small in memory.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::model::{Labels, Name};

pub struct Interner<T: ?Sized>(FxHashSet<Arc<T>>);

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Interner<T> {
        Interner(FxHashSet::default())
    }
}

impl<T: Eq + Hash> Interner<T> {
    pub fn intern(&mut self, value: T) -> Arc<T> {
        self.0.get(&value).cloned().unwrap_or_else(|| {
            let value = Arc::new(value);
            self.0.insert(value.clone());
            value
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|value| &**value)
    }
}

impl<T: ?Sized> Interner<T> {
    pub fn forget_unused(&mut self) {
        self.0.retain(|value| Arc::strong_count(value) > 1);
    }
}

impl Interner<str> {
    pub fn intern_labels<T: FromIterator<(Name, Name)>>(&mut self, labels: &Labels) -> T {
        labels.iter().map(|(key, value)| (self.intern_name(key), self.intern_name(value))).collect()
    }

    /// A short name is stored inline, so it has no allocation to share.
    fn intern_name(&mut self, name: &Name) -> Name {
        if !name.is_heap_allocated() {
            return name.clone();
        }
        if let Some(shared) = self.0.get(name.as_str()) {
            return shared.clone().into();
        }
        self.0.insert(name.clone().into());
        name.clone()
    }
}
