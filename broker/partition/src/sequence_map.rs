//! A map from sequence numbers, made for neighbours that have the same value.
//!
//! Messages that are delivered together share their lease, and those published together their due
//! time. Each then costs one bit, so thousands in flight stay in the processor's cache.

use std::collections::{HashMap, hash_map::Entry};

use foldhash::fast::FixedState;
use nsq_log::Sequence;

const BLOCK: u64 = u64::BITS as u64;

/// A value, and one bit for each number of the block that has it. No bit is in two groups.
type Group<V> = (u64, V);

#[derive(Clone, Debug)]
pub struct SequenceMap<V> {
    blocks: HashMap<u64, Vec<Group<V>>, FixedState>,
    len: usize,
}

impl<V> Default for SequenceMap<V> {
    fn default() -> Self {
        Self { blocks: HashMap::default(), len: 0 }
    }
}

#[inline]
fn place(sequence: Sequence) -> (u64, u64) {
    (sequence.0 / BLOCK, 1 << (sequence.0 % BLOCK))
}

fn members(block: u64, mut bits: u64) -> impl Iterator<Item = Sequence> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| u64::from(bits.trailing_zeros()))?;
        bits &= bits - 1;
        Some(Sequence(block * BLOCK + lowest))
    })
}

#[inline]
fn take<V: Copy>(groups: &mut Vec<Group<V>>, bit: u64) -> Option<V> {
    let index = groups.iter().position(|(bits, _)| bits & bit != 0)?;
    let (bits, value) = &mut groups[index];
    *bits &= !bit;
    Some(if *bits == 0 { groups.remove(index).1 } else { *value })
}

impl<V: Copy + PartialEq> SequenceMap<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn get(&self, sequence: Sequence) -> Option<V> {
        let (block, bit) = place(sequence);
        self.blocks.get(&block)?.iter().find(|(bits, _)| bits & bit != 0).map(|(_, value)| *value)
    }

    #[inline]
    pub fn insert(&mut self, sequence: Sequence, value: V) {
        let (block, bit) = place(sequence);
        let groups = self.blocks.entry(block).or_insert_with(|| Vec::with_capacity(1));
        self.len += usize::from(take(groups, bit).is_none());
        match groups.last_mut() {
            Some((bits, last)) if *last == value => *bits |= bit,
            _ => groups.push((bit, value)),
        }
    }

    #[inline]
    pub fn remove(&mut self, sequence: Sequence) -> Option<V> {
        let (block, bit) = place(sequence);
        let Entry::Occupied(mut groups) = self.blocks.entry(block) else { return None };
        let value = take(groups.get_mut(), bit)?;
        if groups.get().is_empty() {
            groups.remove();
        }
        self.len -= 1;
        Some(value)
    }

    /// Blocks of 64 come in order, but not the numbers within one.
    pub fn iter(&self) -> impl Iterator<Item = (Sequence, V)> {
        let mut blocks: Vec<_> = self.blocks.iter().collect();
        blocks.sort_unstable_by_key(|(block, _)| **block);
        blocks.into_iter().flat_map(|(&block, groups)| {
            groups
                .iter()
                .flat_map(move |&(bits, value)| members(block, bits).map(move |at| (at, value)))
        })
    }

    /// The first `limit` entries from `from` on, in order.
    pub fn first_from(&self, from: Sequence, limit: usize) -> Vec<(Sequence, V)> {
        let later = self.iter().filter(|(sequence, _)| *sequence >= from);
        let mut found: Vec<_> = later.take(limit.saturating_add(BLOCK as usize)).collect();
        found.sort_unstable_by_key(|(sequence, _)| *sequence);
        found.truncate(limit);
        found
    }

    /// Each value at least once, in no order.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.blocks.values().flatten().map(|(_, value)| value)
    }

    /// Shows each value with some of the numbers that have it, until all have been shown.
    pub fn change(&mut self, mut change: impl FnMut(&mut V, &mut dyn Iterator<Item = Sequence>)) {
        for (&block, groups) in &mut self.blocks {
            groups.iter_mut().for_each(|(bits, value)| change(value, &mut members(block, *bits)));
        }
    }

    /// Removes the entries that `chosen` picks, and returns them in order.
    pub fn extract(&mut self, chosen: impl Fn(Sequence, &V) -> bool) -> Vec<(Sequence, V)> {
        let mut found: Vec<_> = self.iter().filter(|(at, value)| chosen(*at, value)).collect();
        found.sort_unstable_by_key(|(sequence, _)| *sequence);
        found.iter().for_each(|(sequence, _)| _ = self.remove(*sequence));
        self.blocks.shrink_to(2 * self.blocks.len());
        found
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    #[test]
    fn it_behaves_like_a_plain_map() {
        let mut rng = SmallRng::seed_from_u64(1);
        let (mut map, mut plain) = (SequenceMap::default(), BTreeMap::new());
        for step in 0..50_000 {
            let (at, value) = (Sequence(rng.random_range(0..200)), rng.random_range(0..3));
            assert_eq!(map.get(at), plain.get(&at).copied());
            if step % 500 == 0 {
                let expected: Vec<_> = plain.extract_if(.., |_, found| *found == value).collect();
                assert_eq!(map.extract(|_, found| *found == value), expected);
                assert_eq!(map.iter().collect::<BTreeMap<_, _>>(), plain);
                let first: Vec<_> = plain.range(at..).take(9).map(|(at, it)| (*at, *it)).collect();
                assert_eq!(map.first_from(at, 9), first);
            } else if rng.random() {
                map.insert(at, value);
                plain.insert(at, value);
            } else {
                assert_eq!(map.remove(at), plain.remove(&at));
            }
            assert_eq!(map.len(), plain.len());
        }
    }
}
