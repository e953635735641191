//! Things that the client has named.

use std::fmt::Debug;
use std::hash::Hash;

use farwarp_protocol::Code;
use rustc_hash::FxHashMap;

use crate::device::{DeviceError, DeviceResult};

/// Failed creations are outside every quota, so only this many causes are kept, and cut short.
const MOST_CAUSES: usize = 1024;
const CAUSE_BYTES: usize = 2048;

pub(super) struct Table<Id, T> {
    entries: FxHashMap<Id, T>,
    /// Why an id has no entry although the client believes that it has.
    causes: FxHashMap<Id, DeviceError>,
}

impl<Id, T> Default for Table<Id, T> {
    fn default() -> Self {
        Self {
            entries: FxHashMap::default(),
            causes: FxHashMap::default(),
        }
    }
}

impl<Id: Copy + Eq + Hash + Debug, T> Table<Id, T> {
    #[inline]
    pub fn get(&self, id: Id) -> DeviceResult<&T> {
        self.entries
            .get(&id)
            .ok_or_else(|| missing(&self.causes, id))
    }

    pub fn get_mut(&mut self, id: Id) -> DeviceResult<&mut T> {
        self.entries
            .get_mut(&id)
            .ok_or_else(|| missing(&self.causes, id))
    }

    pub fn contains(&self, id: Id) -> bool {
        self.entries.contains_key(&id)
    }

    pub fn has_failed(&self, id: Id) -> bool {
        self.causes.contains_key(&id)
    }

    pub fn check_unused(&self, id: Id) -> DeviceResult<()> {
        match self.contains(id) {
            true => Err(DeviceError::new(
                Code::INVALID_HANDLE,
                format!("{id:?} is already in use"),
            )),
            false => Ok(()),
        }
    }

    pub fn insert(&mut self, id: Id, entry: T) -> Option<T> {
        if !self.causes.is_empty() {
            self.causes.remove(&id);
        }
        self.entries.insert(id, entry)
    }

    /// Makes later uses of `id` fail with `cause`, unless it has an entry or an earlier cause.
    pub fn note_failure(&mut self, id: Id, cause: &DeviceError) {
        if self.causes.len() < MOST_CAUSES && !self.contains(id) {
            self.causes.entry(id).or_insert_with(|| DeviceError {
                message: cause.message[..cause.message.floor_char_boundary(CAUSE_BYTES)].into(),
                ..*cause
            });
        }
    }

    pub fn remove(&mut self, id: Id) -> Option<T> {
        self.causes.remove(&id);
        self.entries.remove(&id)
    }

    /// Removes the entries that `keep` refuses, and says how many those were.
    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) -> usize {
        let before = self.entries.len();
        self.entries.retain(|_, entry| keep(entry));
        before - self.entries.len()
    }
}

#[cold]
fn missing<Id: Eq + Hash + Debug>(causes: &FxHashMap<Id, DeviceError>, id: Id) -> DeviceError {
    let unknown = || {
        DeviceError::new(
            Code::INVALID_HANDLE,
            format!("{id:?} does not exist in this session"),
        )
    };
    causes.get(&id).cloned().unwrap_or_else(unknown)
}
