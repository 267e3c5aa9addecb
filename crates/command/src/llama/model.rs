//! A model's file, and how much of it a token reads. Only the header of GGUF is parsed.

use anyhow::{Context, Result, bail, ensure};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::{self, Path, PathBuf};

const STRING: u32 = 8;
const ARRAY: u32 = 9;
const LONGEST_NAME: u64 = 1 << 16;

pub struct Model {
    pub path: PathBuf,
    /// The weights that generating one token reads: of experts only those in use, and of embeddings none.
    pub bytes_per_token: f64,
}

#[derive(Default)]
struct Header {
    /// By the last part of their key, such as `expert_count`.
    numbers: HashMap<String, u64>,
    /// Names and sizes.
    tensors: Vec<(String, u64)>,
}

impl Model {
    pub fn open(path: &Path) -> Result<Self> {
        let read = |path: &Path| {
            ensure!(path.is_file(), "{} is not a file", path.display());
            Header::read(path).with_context(|| format!("{} is no model in GGUF", path.display()))
        };
        let mut header = read(path)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some((stem, ending)) = name.rsplit_once("-00001-of-") {
            for part in 2..=ending.trim_end_matches(".gguf").parse().unwrap_or(1u32) {
                header.tensors.extend(read(&path.with_file_name(format!("{stem}-{part:05}-of-{ending}")))?.tensors);
            }
        }
        Ok(Self { path: path::absolute(path)?, bytes_per_token: header.bytes_per_token() })
    }
}

impl Header {
    fn read(path: &Path) -> Result<Self> {
        let (mut header, mut file) = (Self::default(), BufReader::new(File::open(path)?));
        ensure!(number(&mut file, 4)? == u64::from(u32::from_le_bytes(*b"GGUF")), "it does not start as one");
        let (_version, n_tensors, n_keys) = (number(&mut file, 4)?, number(&mut file, 8)?, number(&mut file, 8)?);
        for _ in 0..n_keys {
            let (key, kind) = (name(&mut file)?, number(&mut file, 4)? as u32);
            if let Some(value) = value(&mut file, kind)? {
                header.numbers.insert(key.rsplit('.').next().unwrap_or_default().into(), value);
            }
        }

        let mut starts = Vec::new();
        for _ in 0..n_tensors {
            let (name, dimensions) = (name(&mut file)?, number(&mut file, 4)?);
            // The shape and the type.
            file.seek_relative(8 * dimensions.cast_signed() + 4)?;
            starts.push((number(&mut file, 8)?, name));
        }
        // A tensor reaches to the next, so no table of types is needed.
        starts.sort();
        let mut end = file.get_ref().metadata()?.len().saturating_sub(file.stream_position()?);
        for (start, name) in starts.into_iter().rev() {
            header.tensors.push((name, end.checked_sub(start).context("it is cut short")?));
            end = start;
        }
        Ok(header)
    }

    fn bytes_per_token(&self) -> f64 {
        let number = |key| self.numbers.get(key).map_or(1.0, |number| (*number).max(1) as f64);
        let has_own_output = self.tensors.iter().any(|(name, _)| name == "output.weight");
        let share_read = |name: &str| match name {
            "token_embd.weight" if has_own_output => 0.0,
            "per_layer_token_embd.weight" => 0.0,
            _ if name.contains("_exps.") => number("expert_used_count") / number("expert_count"),
            _ => 1.0,
        };
        self.tensors.iter().map(|(name, size)| share_read(name) * *size as f64).sum()
    }
}

fn number(file: &mut impl Read, size: usize) -> Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact(&mut bytes[..size]).ok().context("it is cut short")?;
    Ok(u64::from_le_bytes(bytes))
}

fn name(file: &mut impl Read) -> Result<String> {
    let length = number(file, 8)?;
    ensure!(length < LONGEST_NAME, "its header is damaged");
    Ok(io::read_to_string(file.take(length))?)
}

/// The bits of a number. Strings and arrays are skipped.
fn value(file: &mut BufReader<File>, kind: u32) -> Result<Option<u64>> {
    let size = match kind {
        0 | 1 | 7 => 1,
        2 | 3 => 2,
        4..=6 => 4,
        10..=12 => 8,
        STRING => {
            let length = number(file, 8)?;
            file.seek_relative(length.try_into()?)?;
            return Ok(None);
        }
        ARRAY => {
            let (element, count) = (number(file, 4)? as u32, number(file, 8)?);
            ensure!(element != ARRAY, "it has nested arrays, which llama.cpp refuses");
            return (0..count).try_for_each(|_| value(file, element).map(drop)).map(|()| None);
        }
        _ => bail!("its header is damaged"),
    };
    number(file, size).map(Some)
}
