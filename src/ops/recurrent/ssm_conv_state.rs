//! SSM_CONV with the CONCAT of a state and the new tokens, and with the state's load and store.

use super::*;
use crate::kernels::kernel::ssm_conv_state::{MAX_TAPS, MAX_TILE_CHANNELS, MAX_TILE_VALUES};

/// Up to this many tokens, an item takes them all.
const MAX_ITEM_TOKENS: u64 = 8;
const PREFILL_TILE_CHANNELS: u64 = 32;

/// All tensors but the ids are F32.
#[derive(Clone)]
pub struct SsmConvState {
    /// (taps - 1, channels, states).
    pub(in crate::ops) states: Tensor,
    /// Each sequence's state, if that is not its own.
    pub(in crate::ops) ids: Option<Tensor>,
    /// (channels, tokens, sequences).
    pub(in crate::ops) src: Tensor,
    pub(in crate::ops) taps: Tensor,
    pub(in crate::ops) windows: Option<Windows>,
    pub(in crate::ops) epilogue: Epilogue,
}

/// Where the states after each of the last tokens go, the oldest first.
#[derive(Clone, Copy)]
pub struct Windows {
    /// (taps - 1, slots, channels, sequences).
    pub dst: Tensor,
    pub count: u64,
    /// Each one's slot.
    pub ids: Option<Tensor>,
}

impl SsmConvState {
    /// Whether each byte that is both an old and a new state belongs to one channel of the only sequence.
    fn updates_in_place(&self, windows: &Tensor) -> bool {
        let [old, new] = [self.states.part(2, 0, 1), windows.permuted([0, 2, 1, 3]).part(2, 0, 1)];
        let is_alike = old.is_same_view(&Tensor { location: old.location, ..new });
        is_alike && are_slots_aligned(&self.states, 2, windows, 1)
    }

    pub fn bind(&self, binder: &mut Binder) -> Result<()> {
        let Epilogue { chain, dst } = &self.epilogue;
        let ([n_channels, n_tokens, n_sequences, _], n_taps) = (dst.shape, self.taps.shape[0]);
        fits(n_taps <= MAX_TAPS && n_sequences <= MAX_SEQUENCES, "there are too many taps or sequences")?;
        fits(dst.kind == Type::F32 && dst.has_contiguous_rows(), "the result is not F32 in rows")?;
        fits(self.src.has_contiguous_rows(), "the channels are not adjacent")?;

        let chains = binder.chains(&[chain])?;
        let windows = binder.optional_strided(&self.windows.map(|windows| windows.dst))?;
        let arguments = kernel::SsmConvState {
            states: binder.strided(&self.states)?,
            ids: binder.optional_span(&self.ids)?,
            n_states: self.states.shape[2],
            src: binder.strided(&self.src)?,
            taps: binder.strided(&self.taps)?,
            dst: kernel::Strided { data: binder.result_of(&chains, 0, dst)?, strides: dst.strides },
            windows: kernel::ConvWindows {
                data: windows.data,
                strides: windows.strides,
                count: self.windows.map_or(0, |windows| windows.count),
                ids: binder.optional_span(&self.windows.and_then(|windows| windows.ids))?,
                n_slots: self.windows.map_or(0, |windows| windows.dst.shape[1]),
            },
            n_channels,
            n_tokens,
            chains,
        };
        binder.works_in_place(arguments.src.data, arguments.dst.data);
        if let (Some(Windows { dst, .. }), Some(written)) = (self.windows, windows.data)
            && self.updates_in_place(&dst)
        {
            binder.may_overwrite(arguments.states.data, written);
        }

        let (tile_channels, tile_tokens, group_size) = match n_tokens {
            1 => (MAX_TILE_CHANNELS, 1, MAX_TILE_CHANNELS),
            ..=MAX_ITEM_TOKENS => (MAX_TILE_CHANNELS, MAX_ITEM_TOKENS, MAX_TILE_CHANNELS),
            _ => (PREFILL_TILE_CHANNELS, MAX_TILE_VALUES / PREFILL_TILE_CHANNELS, MAX_GROUP_SIZE),
        };
        let consts = kernel::SsmConvStateConsts { n_taps, tile_channels, tile_tokens };
        let grid = Grid::new([n_channels.div_ceil(tile_channels), n_sequences, 1], group_size);
        // Of the states, it touches only these sequences'.
        let value_work = crate::driver::Work { operations: 8 * n_taps, matrix_operations: 0, bytes: 8 };
        binder.push(arguments.launch(consts, grid).costing(cost::repeated(value_work, dst.elements())))
    }
}
