//! The name under which Intel has released a build of its driver.
//!
//! Level Zero tells only the build, which counts commits and says nothing of the date. But the driver's file has its
//! whole version as a string, such as `26.27.039122` for build 39122 of release 26.27.

use crate::software::loaded_drivers;
use memchr::memmem;
use std::fs::File;
use std::io::Read;

/// Of `YY.WW.0BUILD`, with room to spare.
const LONGEST_VERSION: usize = 32;

/// Nothing unless a loaded driver of Intel's has this build.
pub fn driver_release(build: u32) -> Option<String> {
    loaded_drivers().find_map(|file| release_in(File::open(file).ok()?, build))
}

/// The file has tens of megabytes, so it is read in pieces, and only as far as needed.
fn release_in(mut file: impl Read, build: u32) -> Option<String> {
    let (ending, mut piece) = (build.to_string(), Vec::new());
    while file.by_ref().take(256 << 10).read_to_end(&mut piece).ok()? > 0 {
        if let Some(release) = memmem::find_iter(&piece, &ending).find_map(|start| release_before(&piece[..start])) {
            return Some(release);
        }
        piece.drain(..piece.len().saturating_sub(LONGEST_VERSION));
    }
    None
}

/// Of bytes that end in `YY.WW.`, or in that and the zero which pads a build to six digits.
fn release_before(bytes: &[u8]) -> Option<String> {
    let name: &[u8; 5] = bytes.strip_suffix(b"0").unwrap_or(bytes).strip_suffix(b".")?.last_chunk()?;
    let is_release = name[2] == b'.' && [0, 1, 3, 4].iter().all(|index| name[*index].is_ascii_digit());
    is_release.then(|| String::from_utf8_lossy(name).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_found_with_or_without_padding_and_across_pieces() {
        let across = [&vec![0; (256 << 10) - 8][..], b"26.27.039122\0"].concat();
        assert_eq!(release_in(&across[..], 39122).as_deref(), Some("26.27"));
        assert_eq!(release_in(&b"1.3.29735\0 24.22.29735.20\0"[..], 29735).as_deref(), Some("24.22"));
        assert_eq!(release_in(&b"1.15.39122\0 26.22.038646\0"[..], 39122), None);
    }
}
