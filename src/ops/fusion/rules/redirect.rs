//! Redirect a load or a store: an anchor reads a value where it is before a copy moves it, or writes one where a copy
//! would take it.

use super::*;
use crate::ops::is_vectorizable;
use crate::ops::recurrent::{SsmConvState, Windows};

/// A CONT or REPEAT before an anchor that can follow strides.
pub fn copy_of_source(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let mut anchor = schedule.operation(position)?.clone();
    let sources: Vec<_> = anchor.strided_sources().into_iter().map(|source| *source).collect();
    sources.into_iter().enumerate().find_map(|(index, source)| {
        let (earlier, producer) = schedule.producer_only_for(&source, position)?;
        let Epilogue { chain, dst } = producer.as_chain()?;
        let original = chain.as_view().filter(|view| view.kind == dst.kind)?.seen_through(&dst, &source)?;
        let keeps_alignment = |width| is_vectorizable(&original, width) || !is_vectorizable(&source, width);
        only_if(original.has_contiguous_rows() && keeps_alignment(4) && keeps_alignment(8))?;
        let mut fused = anchor.clone();
        *fused.strided_sources()[index] = original;
        schedule.try_to_fuse(&[earlier, position], fused)
    })
}

/// The CONCAT of a state and the new tokens, and the copy of its last columns to the state.
pub fn concat_into_ssm_conv(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let Operation::SsmConv(conv) = schedule.operation(position)? else { return None };
    let (concat_position, Operation::Concat(concat)) = schedule.producer(&conv.src0)? else { return None };
    let (columns, n_past) = (concat.dst, conv.taps.shape[0] - 1);
    only_if(concat.dim == 0 && concat.src0.shape[0] == n_past && n_past > 0 && columns.is_same_view(&conv.src0))?;

    let mut members = vec![concat_position, position];
    let mut windows = None;
    if let Some(store) = schedule.readers(&columns).find(|reader| *reader != position) {
        members.push(store);
        windows = Some(stored_windows(schedule.operation(store)?, &columns, n_past)?);
    }
    let (states, src) = (concat.src0, concat.src1.permuted([1, 0, 2, 3]));
    let fused = SsmConvState { states, ids: None, src, taps: conv.taps, windows, epilogue: conv.epilogue.clone() };
    schedule.try_to_fuse(&members, Operation::SsmConvState(fused))
}

/// A CPY stores the last `n_past` columns. To let a draft be rolled back, a SET_ROWS stores those after each of the last
/// tokens.
fn stored_windows(store: &Operation, columns: &Tensor, n_past: u64) -> Option<Windows> {
    let [n_columns, n_channels, n_sequences, _] = columns.shape;
    let (src, windows) = match store {
        Operation::Cpy(cpy) => {
            let shape = [n_past, 1, n_channels, n_sequences];
            (cpy.src.reshaped(shape)?, Windows { dst: cpy.dst.reshaped(shape)?, count: 1, ids: None })
        }
        Operation::SetRows(write) => {
            let (ids, count) = (write.ids?, write.src.shape[1]);
            only_if(ids.kind == Type::I32 && ids.is_contiguous() && ids.elements() == count)?;
            (write.src, Windows { dst: write.dst, count, ids: Some(ids) })
        }
        _ => return None,
    };
    let first_column = n_columns.checked_sub(n_past + windows.count - 1).filter(|first| *first > 0)?;
    let [step, channel_stride, sequence_stride, _] = columns.strides;
    let expected = Tensor {
        shape: [n_past, windows.count, n_channels, n_sequences],
        strides: [step, step, channel_stride, sequence_stride],
        location: columns.location + first_column * step,
        ..*columns
    };
    only_if(src.producer == columns.producer && src.kind == Type::F32 && src.is_same_view(&expected))?;
    // A store into the columns themselves would keep the rest of them.
    only_if(windows.dst.kind == Type::F32 && !windows.dst.overlaps(columns))?;
    Some(windows)
}

/// The CPY of a recurrence's snapshots to the cache.
pub fn store_of_state(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let Operation::Cpy(cpy) = schedule.operation(position)? else { return None };
    let (earlier, Operation::Recurrence(recurrence)) = schedule.producer(&cpy.src)? else { return None };
    only_if(recurrence.fused.snapshots_dst.is_none() && cpy.src.producer == recurrence.dst.producer)?;
    let (all, n_tokens) = (recurrence.own_snapshots(), recurrence.v.shape[2]);
    // With fewer tokens than snapshots, only the first are written, if those are the newest.
    let count = if recurrence.snapshots.is_newest_last { all.shape[2] } else { all.shape[2].min(n_tokens) };
    let written = all.part(2, 0, count);
    only_if(count <= n_tokens && cpy.src.has_same_elements(&written))?;

    let dst = cpy.dst.reshaped(written.shape).filter(|dst| dst.kind == Type::F32 && dst.has_contiguous_rows())?;
    let mut fused = recurrence.clone();
    fused.fused.snapshots_dst = Some(dst);
    schedule.try_to_fuse(&[earlier, position], Operation::Recurrence(fused))
}

/// The GET_ROWS that takes each sequence's state from the cache.
pub fn load_of_state(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let mut fused = match schedule.operation(position)? {
        anchor @ (Operation::Recurrence(_) | Operation::SsmConvState(_)) => anchor.clone(),
        _ => return None,
    };
    let (states, ids, dimension) = match &mut fused {
        Operation::Recurrence(anchor) => (&mut anchor.states, &mut anchor.ids, 3),
        Operation::SsmConvState(anchor) => (&mut anchor.states, &mut anchor.ids, 2),
        _ => return None,
    };
    let (earlier, Operation::GetRows(load)) = schedule.producer_only_for(states, position)? else { return None };
    let (table, rows, row_ids) = (load.src, load.dst, load.ids?);
    only_if(ids.is_none() && table.kind == Type::F32 && table.has_contiguous_rows() && table.shape[2..] == [1, 1])?;
    only_if(is_contiguous_f32(&rows) && row_ids.is_contiguous())?;
    // Sequence number `n` must read from row number `n`, and from no other.
    let n_sequences = states.shape[dimension];
    only_if(n_sequences == 1 || states.strides[dimension] == rows.strides[1])?;
    only_if(rows.part(1, 0, 1).contains(&states.part(dimension, 0, 1)) && n_sequences <= rows.shape[1])?;

    *states =
        Tensor { location: table.location + (states.location - rows.location), producer: table.producer, ..*states };
    (states.shape[dimension], states.strides[dimension]) = (table.shape[1], table.strides[1]);
    *ids = Some(row_ids);
    schedule.try_to_fuse(&[earlier, position], fused)
}
