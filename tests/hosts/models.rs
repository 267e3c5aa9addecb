//! Real models give the CPU's results, with the device doing the work.

use harness::{DEBIAN, HOSTS, Log, NEWEST, Outcome, Run, c_program, in_checkout, is_long, made_once, model, on};
use std::collections::HashSet;
use std::process::Command;

/// The most that a model's predictions may differ from the CPU's, as a mean KL divergence.
pub const MAX_DIVERGENCE: f64 = 0.015;

/// `llama-perplexity` on SmolLM2.
pub struct Perplexity {
    arguments: Vec<String>,
    /// The file with the CPU's logits.
    reference: String,
}

impl Perplexity {
    pub fn new(host: &str, quantization: &str, options: &[&str]) -> Self {
        let (file, text) = (model(&format!("smol-{quantization}.gguf")), in_checkout("tests/hosts/text.txt"));
        let mut arguments = vec!["llama-perplexity", "-m", &file, "-f", text.to_str().unwrap()];
        arguments.extend("-c 128 -b 128 --chunks 2 --no-warmup -fit off".split(' '));
        arguments.extend(options);
        let reference = made_once(&format!("ggml-{host}/smol-{quantization}{}.logits", options.concat()), |path| {
            on("host", host).args(&arguments).args(["--kl-divergence-base", path]).succeeds();
        });
        Self { arguments: arguments.into_iter().map(String::from).collect(), reference }
    }

    /// `run` is a place with its settings, on the same host as the reference.
    pub fn matches_the_cpu(&self, mut run: Command, batch: u32) -> Outcome {
        run.args(&self.arguments).args(["--kl-divergence-base", &self.reference, "--kl-divergence"]);
        let outcome = run.args(["-ub", &batch.to_string(), "-ngl", "99", "-v"]).succeeds();
        outcome.assert_ran_smollm2_on_the_device();
        let divergence = outcome.mean_kl_divergence();
        let place = run.get_args().next().unwrap().display();
        println!("{place}, -ub {batch}, against {}: mean KL divergence {divergence}", self.reference);
        assert!(divergence < MAX_DIVERGENCE);
        outcome
    }
}

/// The long run tries prefill and decode on every host in both places. In the short run a host takes one place, and only
/// one host decodes. `turn` varies those choices, so that the three quantizations together cover every pair.
fn smollm2_matches_the_cpu(quantization: &str, turn: usize) {
    const PLACES: [&str; 2] = ["cpu", "sim:bmg"];
    for (index, host) in HOSTS.into_iter().enumerate() {
        let perplexity = Perplexity::new(host, quantization, &[]);
        let places = if is_long() { &PLACES[..] } else { &[PLACES[(index + turn) % 2]] };
        for place in places {
            perplexity.matches_the_cpu(on(place, host), 128);
            if is_long() || index == turn {
                perplexity.matches_the_cpu(on(place, host), 1);
            }
        }
    }
}

#[test]
fn smollm2_q8_0_matches_the_cpu() {
    smollm2_matches_the_cpu("q8_0", 0);
}

#[test]
fn smollm2_q4_k_m_matches_the_cpu() {
    smollm2_matches_the_cpu("q4_k_m", 1);
}

#[test]
fn smollm2_q4_0_matches_the_cpu() {
    smollm2_matches_the_cpu("q4_0", 2);
}

#[test]
fn smollm2_matches_the_cpu_without_flash_attention_and_with_a_quantized_cache() {
    Perplexity::new(DEBIAN, "q8_0", &["-fa", "off"]).matches_the_cpu(on("sim:dg2", DEBIAN), 128);
    let quantized_cache = ["-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0"];
    Perplexity::new(DEBIAN, "q8_0", &quantized_cache).matches_the_cpu(on("sim:dg2", DEBIAN), 4);
}

/// Each weight was reordered once, none was restored, and the driver saw just those launches.
fn assert_each_weight_changed_once(outcome: &Outcome, weights: usize) {
    let reordered = outcome.log().reordered();
    assert_eq!((reordered.len(), reordered.iter().collect::<HashSet<_>>().len()), (weights, weights));
    assert_eq!(outcome.log().restored(), []);
    // The embeddings take two launches, being larger than the scratch that reordering uses.
    assert_eq!(outcome.sim().launches_of("reorder"), weights as u64 + 1 + outcome.log().reorders_for_proofs());
}

#[test]
fn a_second_prompt_reads_the_reordered_weights_rightly() {
    let program = c_program("prompts", NEWEST, &["-Wno-deprecated-declarations"]);
    let (file, prompts) = (
        model("smol-q8_0.gguf"),
        [
            "The days of the week are Monday, Tuesday, Wednesday,",
            "Let us count all the way up to twenty: one, two, three, four, five, six,",
        ],
    );
    let run = |place| on(place, NEWEST).with(["GGML_SYCL_DEBUG=1", &program, &file, "6"]).with(prompts).succeeds();
    let (reference, outcome) = (run("host"), run("sim:bmg"));
    assert!(reference.stdout.contains("Thursday") && reference.stdout.contains("seven"), "{}", reference.stdout);
    assert_eq!(outcome.stdout, reference.stdout);

    outcome.assert_ran_smollm2_on_the_device();
    assert_each_weight_changed_once(&outcome, 30 * 7 + 1);
    let second = Log::new(outcome.stderr.split("starting a prompt").nth(2).unwrap());
    assert!(second.reordered().is_empty() && !second.launches_in("mul_mat_xmx", "q8_0").is_empty());
    for kernel in [
        "mul_mat_vec_q",
        "mul_mat_vec_q_merged",
        "mul_mat_vec_q_glu",
        "mul_mat_vec_f",
        "mul_mat_q",
        "mul_mat_f",
        "mul_mat_xmx",
    ] {
        let launches = outcome.log().launches_of(kernel);
        assert!(launches.iter().all(|launch| launch.variant.has("REORDERED", 1)), "{launches:#?}");
    }
    for (kernel, in_a_layer) in [("mul_mat_vec_q", 2), ("mul_mat_vec_q_merged", 1), ("mul_mat_vec_q_glu", 1)] {
        // Both prompts decode five tokens on the device.
        assert!(outcome.sim().launches_of(kernel) >= 2 * 5 * 30 * in_a_layer, "{kernel}");
    }
}

#[test]
fn whisper_transcribes_real_speech() {
    let (file, speech) = (model("whisper-tiny-q8_0.bin"), model("speech.wav"));
    let outcome =
        on("sim:bmg", DEBIAN).with(["GGML_SYCL_DEBUG=1", "whisper-cli", "-nt", "-m", &file, "-f", &speech]).succeeds();
    let words: Vec<_> = outcome.stdout.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect();
    assert_eq!(
        words.join(" ").to_lowercase(),
        "and so my fellow americans ask not what your country can do for you ask what you can do for your country"
    );
    assert!(outcome.stderr.contains("using SYCL0 backend"), "{}", outcome.stderr);
    assert_eq!(outcome.log().declined(), [""; 0]);
    outcome.sim().assert_ran(&[
        "im2col",
        "flash_attn_vec",
        "flash_attn_xmx",
        "mul_mat_xmx",
        "mul_mat_vec_q",
        "get_rows",
    ]);
    assert_each_weight_changed_once(&outcome, 4 * 6 + 4 * 10 + 1);
}
