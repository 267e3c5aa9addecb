//! Facts from the library's log.

use crate::sources::{assert_format_exists, assert_kernel_exists, assert_library_can_say};
use crate::text::number_after;
use crate::{Variant, first_number, lines_after};

const PREFIX: &str = "ggml-sycl: ";
const BACKEND_CALL: &str = "[SYCL] call ggml_backend_sycl_";

/// A launch of a plan. It is logged once, however often the plan is replayed.
#[derive(Debug)]
pub struct Launch {
    pub variant: Variant,
    pub groups: [u64; 3],
}

#[derive(Debug, PartialEq, Eq)]
pub struct Plan {
    pub nodes: u64,
    pub launches: u64,
}

/// A node of a graph that was planned.
#[derive(Debug)]
pub struct Node {
    pub dst: Tensor,
    pub sources: Vec<Tensor>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Tensor {
    /// ggml's name of its type.
    pub kind: String,
    pub shape: [u64; 4],
    pub address: u64,
}

impl Tensor {
    /// Takes `TYPE ne=[..] nb=[..] at 0xADDRESS`, and ignores what follows.
    fn parse(text: &str) -> Self {
        let parts = text.split_once(" ne=").zip(text.split_once(" at 0x"));
        let Some(((kind, shape), (_, address))) = parts else { panic!("{text:?} is not a tensor") };
        let address = u64::from_str_radix(address.split(' ').next().unwrap(), 16).unwrap();
        Self { kind: kind.to_owned(), shape: parse_array(shape), address }
    }
}

/// Takes `[1, 2, 3]`, and ignores what follows.
fn parse_array<const N: usize>(text: &str) -> [u64; N] {
    let inside = text.trim_start_matches('[').split(']').next().unwrap();
    let numbers: Vec<_> = inside.split(", ").filter_map(|number| number.parse().ok()).collect();
    numbers.try_into().unwrap_or_else(|_| panic!("{text:?} does not start with {N} numbers"))
}

/// All queries but those for messages need `GGML_SYCL_DEBUG=1`, and a host that shows informational lines.
#[derive(Clone, Copy)]
pub struct Log<'a> {
    text: &'a str,
}

impl<'a> Log<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text }
    }

    /// Every line of ours, without its prefix. In a host that hides informational lines, these are warnings and errors.
    pub fn messages(self) -> Vec<&'a str> {
        lines_after(self.text, PREFIX)
    }

    /// The messages with these words. If there are none, the words must stand like that in the library's source.
    #[track_caller]
    pub fn messages_with(self, words: &str) -> Vec<&'a str> {
        let messages: Vec<_> = self.messages().into_iter().filter(|message| message.contains(words)).collect();
        if messages.is_empty() {
            assert_library_can_say(words);
        }
        messages
    }

    #[track_caller]
    pub fn says(self, words: &str) -> bool {
        !self.messages_with(words).is_empty()
    }

    /// The simulated driver's lines, each of which starts with `error:`, `violation:`, `leak:` or `warning:`.
    pub fn simulator_messages(self) -> Vec<&'a str> {
        lines_after(self.text, "ze-sim: ")
    }

    pub fn simulator_errors(self) -> Vec<&'a str> {
        lines_after(self.text, "ze-sim: error: ")
    }

    pub fn simulator_violations(self) -> Vec<&'a str> {
        lines_after(self.text, "ze-sim: violation: ")
    }

    pub fn simulator_leaks(self) -> Vec<&'a str> {
        lines_after(self.text, "ze-sim: leak: ")
    }

    #[track_caller]
    pub fn launches(self) -> Vec<Launch> {
        let mut launches = Vec::new();
        for line in self.events("launch") {
            let Some((variant, groups)) = line.split_once(" on ") else { panic!("{line:?} is not a launch") };
            launches.push(Launch { variant: Variant::parse(variant), groups: parse_array(groups) });
        }
        launches
    }

    #[track_caller]
    pub fn launches_of(self, kernel: &str) -> Vec<Launch> {
        assert_kernel_exists(kernel);
        self.launches().into_iter().filter(|launch| launch.variant.is(kernel)).collect()
    }

    #[track_caller]
    pub fn launches_in(self, kernel: &str, format: &str) -> Vec<Launch> {
        assert_format_exists(format);
        self.launches_of(kernel).into_iter().filter(|launch| launch.variant.has_format(format)).collect()
    }

    #[track_caller]
    pub fn has_launched(self, kernel: &str) -> bool {
        !self.launches_of(kernel).is_empty()
    }

    /// The variants that were compiled, rather than found in the kernel cache.
    #[track_caller]
    pub fn compiled(self) -> Vec<Variant> {
        // These lines are `compiling KEY: VARIANT`. The notice of a long build starts with the same word.
        let lines = self.events("compiling").into_iter().filter_map(|line| line.split_once(": "));
        lines.map(|(_, variant)| Variant::parse(variant)).collect()
    }

    /// The variants whose compilation was begun in the background.
    #[track_caller]
    pub fn precompiled(self) -> Vec<Variant> {
        self.events("precompiling").into_iter().map(Variant::parse).collect()
    }

    /// The variant of each proof that ended like this: `passed`, `failed` or `inconclusive`.
    #[track_caller]
    pub fn proofs(self, verdict: &str) -> Vec<Variant> {
        assert_library_can_say(&format!("\"{verdict}\""));
        let lines = self.events("proof").into_iter().filter_map(|line| line.split_once(": "));
        lines.filter(|(own, _)| *own == verdict).map(|(_, variant)| Variant::parse(variant)).collect()
    }

    #[track_caller]
    pub fn plans(self) -> Vec<Plan> {
        let plan = |line| Plan { nodes: first_number(line) as u64, launches: number_after(line, " nodes as ") as u64 };
        self.events("planned").into_iter().map(plan).collect()
    }

    /// The number of launches in each graph that was replayed.
    #[track_caller]
    pub fn replays(self) -> Vec<u64> {
        self.events("replaying").into_iter().map(|line| first_number(line) as u64).collect()
    }

    /// The planned nodes of one op, such as `MUL_MAT`.
    #[track_caller]
    pub fn nodes(self, op: &str) -> Vec<Node> {
        assert_library_can_say(op);
        let mut nodes = Vec::new();
        for line in self.events("node") {
            let Some(tensors) = line.strip_prefix(&format!("{op}: dst=")) else { continue };
            let mut tensors = tensors.split(" src");
            let dst = Tensor::parse(tensors.next().unwrap());
            let sources = tensors.map(|source| Tensor::parse(source.split_once('=').unwrap().1)).collect();
            nodes.push(Node { dst, sources });
        }
        nodes
    }

    /// Each node that `supports_op` declined, with the reason.
    #[track_caller]
    pub fn declined(self) -> Vec<&'a str> {
        self.events("declined")
    }

    /// A weight for each time that one was reordered.
    #[track_caller]
    pub fn reordered(self) -> Vec<Tensor> {
        self.events("reordering").into_iter().map(Tensor::parse).collect()
    }

    /// A weight for each time that one was given ggml's layout back.
    #[track_caller]
    pub fn restored(self) -> Vec<Tensor> {
        self.events("restoring").into_iter().map(Tensor::parse).collect()
    }

    /// The launches of `reorder` that changed no weight: those of its own proofs, and those that read weights for others.
    #[track_caller]
    pub fn reorders_for_proofs(self) -> u64 {
        let round_trips = self.proofs("passed").into_iter().filter(|variant| variant.is("reorder"));
        (round_trips.count() + self.events("peeking").len()) as u64
    }

    /// The entries of the tuning file that launches took, written as they are there.
    #[track_caller]
    pub fn tuned_tiles(self) -> Vec<&'a str> {
        self.events("using the tuned tile")
    }

    /// Each tile that the tuner timed, written as in the tuning file.
    #[track_caller]
    pub fn timed_tiles(self) -> Vec<&'a str> {
        const MARKER: &str = " µs with ";
        self.assert_is_debug_log();
        self.messages_with(MARKER).into_iter().map(|line| line.split_once(MARKER).unwrap().1).collect()
    }

    /// The rest of the line, for each call of a function whose name starts with `ggml_backend_sycl_` and `name`.
    #[track_caller]
    pub fn backend_calls(self, name: &str) -> Vec<&'a str> {
        self.assert_is_debug_log();
        let calls = lines_after(self.text, &format!("{BACKEND_CALL}{name}"));
        if calls.is_empty() {
            assert_library_can_say(name);
        }
        calls
    }

    /// The rest of each debug line that starts with this word.
    #[track_caller]
    fn events(self, word: &str) -> Vec<&'a str> {
        self.assert_is_debug_log();
        let events = lines_after(self.text, &format!("{PREFIX}{word} "));
        if events.is_empty() {
            assert_library_can_say(&format!("\"{word} "));
        }
        events
    }

    #[track_caller]
    fn assert_is_debug_log(self) {
        assert!(self.text.contains(BACKEND_CALL), "this query needs GGML_SYCL_DEBUG=1, and in llama.cpp's programs -v");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "\
        [SYCL] call ggml_backend_sycl_buffer_clear: size=4\n\
        0.01 I ggml-sycl: node GET_ROWS: dst=f32 ne=[32, 2, 1, 1] nb=[4, 128, 256, 256] at 0x10 \
            src0=q4_0 ne=[32, 9, 1, 1] nb=[18, 18, 162, 162] at 0xa00 src1=i32 ne=[2, 1, 1, 1] nb=[4, 8, 8, 8] at 0x8\n\
        ggml-sycl: planned 3 nodes as 2 launches\n\
        ggml-sycl: launch get_rows q4_0 GROUP_SIZE=64 on [2, 1, 7]\n\
        ggml-sycl: launch get_rows_back on [1, 1, 1]\n\
        ggml-sycl: compiling kernels for this device; later starts will find them on disk\n\
        ggml-sycl: compiling 00ff: get_rows q4_0 GROUP_SIZE=64\n\
        ggml-sycl: replaying 2 launches\n";

    #[test]
    fn each_kind_of_line_is_parsed() {
        let log = Log::new(TEXT);
        let [launch] = &log.launches_of("get_rows")[..] else { panic!("a name must match as a whole") };
        assert!(launch.groups == [2, 1, 7] && launch.variant.has("GROUP_SIZE", 64));
        assert_eq!(log.compiled(), std::slice::from_ref(&launch.variant));
        assert_eq!((log.plans(), log.replays()), (vec![Plan { nodes: 3, launches: 2 }], vec![2]));
        let node = &log.nodes("GET_ROWS")[0];
        assert_eq!(node.sources[0], Tensor { kind: "q4_0".into(), shape: [32, 9, 1, 1], address: 0xa00 });
        assert!(node.dst.shape == [32, 2, 1, 1] && node.sources.len() == 2);
        assert!(log.declined().is_empty() && log.launches_in("get_rows", "q8_0").is_empty());
    }

    #[test]
    #[should_panic(expected = "no spirv/**/get_row.cl")]
    fn a_misspelled_kernel_panics() {
        Log::new(TEXT).launches_of("get_row");
    }

    #[test]
    #[should_panic(expected = "no message in src/ has the words")]
    fn a_message_that_the_library_lacks_panics() {
        Log::new(TEXT).says("the matrix units are truned off");
    }

    #[test]
    #[should_panic(expected = "needs GGML_SYCL_DEBUG=1")]
    fn a_log_that_was_turned_off_panics() {
        Log::new("ggml-sycl: found 1 SYCL devices\n").declined();
    }
}
