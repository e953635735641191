use farwarp_protocol::{Op, StreamId};
use smallvec::SmallVec;

/// A point in one stream's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub stream: StreamId,
    pub op: Op,
}

/// The latest point on each of a few streams.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks(SmallVec<[Mark; 2]>);

impl Marks {
    /// 0 for a stream that has none.
    #[inline]
    pub fn get(&self, stream: StreamId) -> Op {
        let mark = self.0.iter().find(|mark| mark.stream == stream);
        mark.map_or(0, |mark| mark.op)
    }

    /// Whether the point on that mark's stream is at least as late.
    #[inline]
    pub fn covers(&self, mark: Mark) -> bool {
        self.get(mark.stream) >= mark.op
    }

    /// Returns whether that moved anything forward.
    #[inline]
    pub fn advance(&mut self, new: Mark) -> bool {
        match self.0.iter_mut().find(|mark| mark.stream == new.stream) {
            Some(mark) if mark.op < new.op => mark.op = new.op,
            None if new.op > 0 => self.0.push(new),
            _ => return false,
        }
        true
    }

    pub fn merge(&mut self, other: &Self) {
        for &mark in other.iter() {
            self.advance(mark);
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl std::ops::Deref for Marks {
    type Target = [Mark];

    #[inline]
    fn deref(&self) -> &[Mark] {
        &self.0
    }
}

impl FromIterator<Mark> for Marks {
    fn from_iter<I: IntoIterator<Item = Mark>>(marks: I) -> Self {
        let mut all = Self::default();
        for mark in marks {
            all.advance(mark);
        }
        all
    }
}
