//! GROUP_NORM, as a NORM in which each group of channels is one long row.

use super::*;

/// Adjacent groups of one size, in each image.
#[derive(Clone, Copy)]
struct Groups {
    first_channel: u64,
    channels_each: u64,
    count: u64,
}

impl Groups {
    /// These groups, as (pixel, channel in the group, group, image).
    fn view_of(self, images: Tensor) -> Tensor {
        let [width, height, _, n_images] = images.shape;
        let (element_bytes, pixels) = (images.kind.block_bytes(), width * height);
        Tensor {
            shape: [pixels, self.channels_each, self.count, n_images],
            strides: [
                element_bytes,
                pixels * element_bytes,
                pixels * self.channels_each * element_bytes,
                images.strides[3],
            ],
            location: images.location + self.first_channel * pixels * element_bytes,
            ..images
        }
    }
}

pub fn group_norm(node: &Node) -> Selection<Operation> {
    let ([src0], dst) = (operands(node, 1, 2)?, node.result);
    let (n_groups, eps) = (u64::from(node.parameters[0]), node.float(1));
    require(n_groups > 0 && src0.shape == dst.shape, "the shapes do not fit")?;
    let [width, height, n_channels, _] = src0.shape;
    for images in [src0, dst] {
        let image = Tensor { shape: [width, height, n_channels, 1], ..images };
        require(image.is_contiguous(), "the images are not contiguous")?;
    }
    let channels_each = n_channels.div_ceil(n_groups);
    require((width * height).saturating_mul(channels_each) <= MAX_ITEMS, "a group has too many elements")?;

    // The last group may have fewer channels, and then takes a launch of its own.
    let full = Groups { first_channel: 0, channels_each, count: n_channels / channels_each };
    let rest =
        Groups { first_channel: full.count * channels_each, channels_each: n_channels % channels_each, count: 1 };
    let mut norms = Vec::new();
    for groups in [full, rest] {
        if groups.channels_each > 0 {
            let norm = Norm::new(NormKind::Layer, groups.view_of(src0), groups.view_of(dst), eps)?;
            norms.push(Norm { has_channels: true, ..norm });
        }
    }
    if let [norm] = &norms[..] {
        return Ok(Operation::Norm(norm.clone()));
    }
    unfused(move |binder| norms.iter().try_for_each(|norm| norm.bind(binder)))
}
