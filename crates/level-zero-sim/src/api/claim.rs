//! Detects two threads inside calls on one object, which the driver's own lock would otherwise hide.

use parking_lot::Mutex;

use crate::error::{Result, require};
use crate::model::Id;

static CLAIMED: Mutex<Vec<Id>> = Mutex::new(Vec::new());

/// Marks an object as busy for the length of a call. Take it before the driver's lock.
pub struct Claim(Id);

impl Claim {
    pub fn new(handle: impl Into<Id>) -> Result<Self> {
        let id = handle.into();
        let mut claimed = CLAIMED.lock();
        require!(!claimed.contains(&id), ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE, "another thread is in a call on {id}");
        claimed.push(id);
        Ok(Self(id))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.lock().retain(|&id| id != self.0);
    }
}
