//! All that happens to Q, K and V between their products and attention.

use super::*;
use crate::ops::copy::SetRows;
use crate::ops::heads::{Destination, Heads, Stream};
use crate::ops::norm::Measure;

/// A rotation on its own, or what has been fused with one so far.
fn heads_of(operation: &Operation) -> Option<Heads> {
    let rope = match operation {
        Operation::Heads(heads) => return Some(heads.clone()),
        Operation::Rope(rope) => rope,
        _ => return None,
    };
    let (source, [size, _, tokens, outer]) = (rope.source, rope.source.shape);
    only_if(source.kind == Type::F32 && source.has_contiguous_rows() && rope.result.has_contiguous_rows())?;
    only_if(size <= Heads::LARGEST_HEAD && tokens < 1 << 16 && outer == 1)?;
    let stream = Stream { source, norm: None, is_rotated: true, destination: Destination::Alike(rope.result) };
    Some(Heads { streams: vec![stream], rotation: rope.rotation.clone() })
}

/// Groups run in any order, so a stream may overwrite only its own source, head by head.
fn heads_at_last(members: Vec<usize>, heads: Heads) -> Option<Match> {
    only_if(heads.streams.len() <= Heads::MOST_STREAMS)?;
    for (index, stream) in heads.streams.iter().enumerate() {
        let target = stream.target();
        let is_in_place = matches!(stream.destination, Destination::Alike(_)) && are_same(&stream.source, &target);
        let others = heads.streams.iter().enumerate().filter(|(other, _)| *other != index);
        let shared = heads.streams.iter().flat_map(Stream::tables).chain(heads.rotation.tables());
        let mut used = others.flat_map(|(_, other)| [other.source, other.target()]).chain(shared);
        only_if((is_in_place || !stream.source.overlaps(&target)) && used.all(|used| !used.overlaps(&target)))?;
    }
    at_last(members, Operation::Heads(heads))
}

/// Where a cache write puts heads of `size` values of `tokens` tokens, and how many heads that makes.
fn destination_of(write: &SetRows, size: u64, tokens: u64) -> Option<(Destination, u64)> {
    let (source, cache, ids) = (write.source, write.target, write.ids?);
    only_if(
        is_contiguous_f32(&source)
            && cache.kind.is_float()
            && cache.has_contiguous_rows()
            && ids.kind == Type::I64
            && ids.is_contiguous(),
    )?;
    let destination = match source.shape {
        [1, values, 1, 1] if values.is_multiple_of(size * tokens) => Destination::Scattered { cache, ids },
        [values, rows, 1, 1] if rows == tokens && values.is_multiple_of(size) => Destination::Rows { cache, ids },
        _ => return None,
    };
    Some((destination, source.elements() / (size * tokens)))
}

pub fn rotation_with_cache_write(schedule: &Schedule, place: usize) -> Option<Match> {
    let operation @ Operation::Rope(rope) = schedule.operation(place)? else { return None };
    let (next, Operation::SetRows(write)) = schedule.next(place)? else { return None };
    only_if(are_same(&write.source, &rope.result))?;
    let mut heads = heads_of(operation)?;
    heads.streams[0].destination = destination_of(write, rope.source.shape[0], rope.source.shape[2])?.0;
    heads_at_last(vec![place, next], heads)
}

pub fn norm_with_rotation(schedule: &Schedule, place: usize) -> Option<Match> {
    let Operation::Norm(norm) = schedule.operation(place)? else { return None };
    let (next, operation) = schedule.next(place)?;
    let mut heads = heads_of(operation)?;
    let [stream] = &mut heads.streams[..] else { return None };
    only_if(
        norm.measure == Measure::RootMeanSquare
            && norm.biases.is_none()
            && norm.source.has_contiguous_rows()
            && stream.norm.is_none(),
    )?;
    only_if(stream.source.shape == norm.result.shape && are_same(&stream.source, &norm.result))?;
    (stream.source, stream.norm) = (norm.source, Some((norm.weights?, norm.epsilon)));
    heads_at_last(vec![place, next], heads)
}

/// Q and K.
pub fn neighbouring_rotations(schedule: &Schedule, place: usize) -> Option<Match> {
    let mut heads = heads_of(schedule.operation(place)?)?;
    let (other, later) =
        schedule.following(place).find_map(|(other, operation)| Some((other, heads_of(operation)?)))?;
    let [ours, theirs] = [&heads, &later].map(|heads| heads.streams[0].source.shape);
    only_if(heads.rotation == later.rotation && ours[0] == theirs[0] && ours[2] == theirs[2])?;
    heads.streams.extend(later.streams);
    heads_at_last(vec![place, other], heads)
}

/// V.
pub fn rotations_with_cache_write(schedule: &Schedule, place: usize) -> Option<Match> {
    let mut heads = heads_of(schedule.operation(place)?)?;
    let (other, write) = schedule.following(place).find_map(|(other, operation)| match operation {
        Operation::SetRows(write) => Some((other, write)),
        _ => None,
    })?;
    let [size, _, tokens, _] = heads.streams[0].source.shape;
    let (destination, count) = destination_of(write, size, tokens)?;
    let source = Tensor::contiguous(Type::F32, [size, count, tokens, 1], write.source.location);
    heads.streams.push(Stream { source, norm: None, is_rotated: false, destination });
    heads_at_last(vec![place, other], heads)
}
