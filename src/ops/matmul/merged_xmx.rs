//! Merged MUL_MATs in prefill, on the matrix units. Together they fill a device that K or V alone would leave idle.

use super::cost::Arithmetic;
use super::merged::{MAX_MEMBERS, Members};
use super::mul_mat_vec_q::with_mixed_formats;
use super::split_k::MergedSplitK;
use super::*;
use crate::ops::cost::fits_a_launch;

/// With more waves of groups than this, little of a matmul's time is in its last one.
const MAX_WAVES: u64 = 2;

impl MulMat {
    pub(super) fn is_faster_merged(&self, units: MatrixUnits, device: &DeviceProfile) -> bool {
        let column_tiles = self.columns().div_ceil(units.max_columns);
        let sub_groups = self.rows().div_ceil(units.wide_tile_rows) * column_tiles;
        column_tiles == 1 || sub_groups <= MAX_WAVES * device.cores * units.sub_groups_per_core
    }
}

impl MergedMulMat {
    pub(super) fn bind_xmx(&self, units: MatrixUnits, members: Members, binder: &mut Binder) -> Result<()> {
        let (first, mut problem) = (&self.members[0], self.problem(&members, binder.device));
        let (is_quantized, tile_columns) = (first.src0.kind.is_quantized(), first.xmx_tile_columns(units));
        if is_quantized {
            problem = with_mixed_formats(problem, &members.types)?;
        }
        let work = self.work(Arithmetic::MatrixUnits, tile_columns);
        fits(fits_a_launch(work, &binder.device), "one launch would take too long")?;

        let src1 = first.src1_to_f16(units, None, binder)?;
        let row_gains = self.row_gains(&members, binder)?;
        let src0_2d_loads = units.attention.has_2d_loads && members.parts.iter().all(|part| part.suits_2d_loads());
        let tiles = tiles::mul_mat_xmx(&problem, units, tile_columns, src0_2d_loads);
        let k_splits = tiles::k_splits(&problem, units, tiles[0]);
        let MergedSplitK { results, chains, reduction } = MergedSplitK::bind(k_splits, &members, &problem, binder)?;

        let ([weights_0, weights_1, weights_2, weights_3], [type_0, type_1, type_2, type_3]) =
            (members.weights, members.types);
        let src0_vectorized = self.members.iter().all(|member| is_vectorizable(&member.src0, 8));
        // The two kernels have the same parameters and most constants, but each has generated structs of its own.
        macro_rules! launched {
            ($kernel:ident, |$tile:ident| $consts:ident { $($constants:tt)* }) => {{
                let arguments = kernel::$kernel {
                    weights_0,
                    weights_1,
                    weights_2,
                    weights_3,
                    results,
                    member_types: members.member_types,
                    row_gains,
                    src1: src1.values.data,
                    src1_scales: src1.scales,
                    k: problem.k,
                    n_columns: problem.columns,
                    k_splits,
                    chains,
                };
                let choice = |$tile: &tiles::XmxTile| {
                    let consts = kernel::$consts {
                        type_0,
                        type_1,
                        type_2,
                        type_3,
                        sub_group_rows: $tile.sub_group_rows,
                        columns: $tile.columns,
                        read_ahead: $tile.reads_ahead,
                        $($constants)*
                    };
                    (consts, $tile.grid(&problem, units, k_splits))
                };
                binder.tunable(arguments, problem, &Vec::from_iter(tiles.iter().map(choice)))
            }};
        }
        let call = if is_quantized {
            launched!(MulMatXmxQMerged, |tile| MulMatXmxQMergedConsts {})
        } else {
            launched!(MulMatXmxFMerged, |tile| MulMatXmxFMergedConsts {
                src0_vectorized,
                src0_2d_loads: tile.src0_2d_loads
            })
        };
        binder.push(call.costing(work))?;
        reduction.map_or(Ok(()), |reduction| binder.push(reduction))
    }

    fn row_gains(&self, members: &Members, binder: &mut Binder) -> Result<kernel::MergedGains> {
        let (mut spans, rows) = ([None; MAX_MEMBERS], members.results.member_rows);
        for (index, member) in self.members.iter().enumerate() {
            let weights = binder.memory.weights_for_matmul(&member.src0)?;
            let gains = member.row_gains(weights, rows[..index].iter().sum(), rows.iter().sum(), binder)?;
            spans[index] = gains.map(|gains| gains.span);
        }
        let [gains_0, gains_1, gains_2, gains_3] = spans;
        Ok(kernel::MergedGains { gains_0, gains_1, gains_2, gains_3 })
    }
}
