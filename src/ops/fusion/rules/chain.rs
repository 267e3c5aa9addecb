//! Chain maps: a map takes in the maps whose results it alone reads.

use super::*;
use crate::ops::elementwise::MapChain;

pub fn maps(schedule: &mut Schedule, position: usize) -> Option<usize> {
    let reader = schedule.operation(position)?.as_chain()?;
    direct_operands(&reader.chain).find_map(|view| {
        let (earlier, producer) = schedule.producer_only_for(&view, position)?;
        let chained = chained(&reader, &view, &producer.as_chain()?)?;
        schedule.try_to_fuse(&[earlier, position], Operation::MapChain(MapChain(chained)))
    })
}

/// In the reader's coordinates if strides can describe the producer's operands there, and else in the producer's.
fn chained(reader: &Epilogue, view: &Tensor, producer: &Epilogue) -> Option<Epilogue> {
    let inlined = |reader: &Epilogue| Some(Epilogue { chain: with_inlined(&reader.chain, producer)?, dst: reader.dst });
    inlined(reader).or_else(|| inlined(&reader.aligned_with(view, &producer.dst)?))
}
