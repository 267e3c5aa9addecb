//! The element types that we know. ggml never renumbers them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type(pub u32);

struct Description {
    name: &'static str,
    block_values: u64,
    block_bytes: u64,
}

macro_rules! types {
    ($($number:literal => $name:literal, $values:literal, $bytes:literal;)*) => {
        fn describe(kind: Type) -> Option<&'static Description> {
            match kind.0 {
                $($number => Some(&Description { name: $name, block_values: $values, block_bytes: $bytes }),)*
                _ => None,
            }
        }
    };
}

// A quantized type's name is also that of its file in `spirv/quant/formats/`.
types! {
    0 => "f32", 1, 4;
    1 => "f16", 1, 2;
    2 => "q4_0", 32, 18;
    3 => "q4_1", 32, 20;
    6 => "q5_0", 32, 22;
    7 => "q5_1", 32, 24;
    8 => "q8_0", 32, 34;
    10 => "q2_k", 256, 84;
    11 => "q3_k", 256, 110;
    12 => "q4_k", 256, 144;
    13 => "q5_k", 256, 176;
    14 => "q6_k", 256, 210;
    16 => "iq2_xxs", 256, 66;
    17 => "iq2_xs", 256, 74;
    18 => "iq3_xxs", 256, 98;
    19 => "iq1_s", 256, 50;
    20 => "iq4_nl", 32, 18;
    21 => "iq3_s", 256, 110;
    22 => "iq2_s", 256, 82;
    23 => "iq4_xs", 256, 136;
    24 => "i8", 1, 1;
    25 => "i16", 1, 2;
    26 => "i32", 1, 4;
    27 => "i64", 1, 8;
    29 => "iq1_m", 256, 56;
    30 => "bf16", 1, 2;
    34 => "tq1_0", 256, 54;
    35 => "tq2_0", 256, 66;
    39 => "mxfp4", 32, 17;
    40 => "nvfp4", 64, 36;
    41 => "q1_0", 128, 18;
    42 => "q2_0", 64, 18;
    43 => "f8_e4m3", 1, 1;
}

impl Type {
    pub const F32: Self = Self(0);
    pub const F16: Self = Self(1);
    pub const Q3_K: Self = Self(11);
    #[cfg(test)]
    pub const Q4_K: Self = Self(12);
    pub const I32: Self = Self(26);
    pub const I64: Self = Self(27);
    pub const BF16: Self = Self(30);
    pub const F8: Self = Self(43);

    pub fn is_known(self) -> bool {
        describe(self).is_some()
    }

    /// An unknown type counts as bytes, which no op accepts.
    fn description(self) -> &'static Description {
        describe(self).unwrap_or(&Description { name: "unknown", block_values: 1, block_bytes: 1 })
    }

    pub fn name(self) -> &'static str {
        self.description().name
    }

    pub fn block_values(self) -> u64 {
        self.description().block_values
    }

    pub fn block_bytes(self) -> u64 {
        self.description().block_bytes
    }

    pub fn is_quantized(self) -> bool {
        self.block_values() > 1
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::BF16 | Self::F8)
    }

    /// The alignment that every block of a contiguous array has, and that the kernels rely on.
    pub fn alignment(self) -> u64 {
        1 << (self.block_bytes() | 16).trailing_zeros()
    }
}
