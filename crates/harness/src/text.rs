//! Helps with text that users read, and with what the programs of `ctest/` print.

/// What follows `marker`, in each line that has it.
pub fn lines_after<'a>(text: &'a str, marker: &str) -> Vec<&'a str> {
    text.lines().filter_map(|line| Some(line.split_once(marker)?.1)).collect()
}

#[track_caller]
pub fn first_number(text: &str) -> f64 {
    let mut words = text.split(|c: char| !(c.is_ascii_digit() || c == '.' || c == '-'));
    let Some(number) = words.find_map(|word| word.parse().ok()) else { panic!("no number in {text:?}") };
    number
}

/// The first number after the first `marker`.
#[track_caller]
pub(crate) fn number_after(text: &str, marker: &str) -> f64 {
    let Some((_, rest)) = text.split_once(marker) else { panic!("no {marker:?} in:\n{text}") };
    first_number(rest)
}

#[track_caller]
pub fn assert_has(text: &str, part: impl AsRef<str>) {
    assert!(text.contains(part.as_ref()), "no {:?} in:\n{text}", part.as_ref());
}
