//! Graphs other than a language model's own: embeddings, adapters, vision encoders and beam search over speech.

use super::assert_wholly_on_the_device;
use super::outputs::{Outputs, assert_agree, dot, errors};
use harness::{DEBIAN, Node, Run, model, on};

#[test]
fn embeddings_match_the_cpu_and_tell_meanings_apart() {
    let (program, file) = (Outputs::build(), model("minilm-f16.gguf"));
    let texts = ["A dog is chasing a ball.", "The puppy runs after its toy.", "Interest rates rose again in March."];
    let arguments = [&["embeddings", &file][..], &texts].concat();
    let (ours, outcome) = program.on_the_device(&arguments, &["norm_resident"]);
    let looks_up_rows = outcome.log().launches().iter().any(|launch| launch.variant.chains_have("[id]"));
    assert!(looks_up_rows, "no chain has the GET_ROWS of the positions");
    assert_agree("embeddings", &ours, &program.on_the_cpu(&arguments), 1e-4);

    let cosine = |a: &[f64], b: &[f64]| dot(a, b) / (dot(a, a) * dot(b, b)).sqrt();
    let [alike, unlike] = [1, 2].map(|other| cosine(&ours[0], &ours[other]));
    assert!(alike > unlike + 0.3, "{alike} against {unlike}");
}

#[test]
fn a_lora_adapter_matches_the_cpu() {
    const TOLERANCE: f64 = 2e-3;
    let (program, file, adapter) = (Outputs::build(), model("smol-q8_0.gguf"), model("smol-random-lora.gguf"));
    let arguments = ["logits", &file, "--lora", &adapter];
    let (ours, outcome) = program.on_the_device(&arguments, &[]);
    assert!(outcome.stderr.contains("SYCL0 LoRA buffer size"), "the adapter is on the device");
    assert_agree("LoRA", &ours, &program.on_the_cpu(&arguments), TOLERANCE);

    let changes = errors(&ours, &program.on_the_cpu(&arguments[..2]));
    assert!(changes.iter().all(|change| *change > 10.0 * TOLERANCE), "the adapter changes too little: {changes:?}");
}

#[test]
fn sampling_on_the_device_declines_nothing_in_batches_without_logits() {
    let (program, file) = (Outputs::build(), model("smol-q8_0.gguf"));
    let (ours, _) = program.on_the_device(&["sampled", &file], &["rearrange", "argmax"]);
    assert_eq!(ours, program.on_the_cpu(&["sampled", &file]));
}

#[test]
fn vision_encoders_match_the_cpu() {
    let (program, file) = (Outputs::build(), model("smol-q4_0.gguf"));
    for kind in ["gemma3", "qwen2vl"] {
        let arguments = ["image", &file, &model(&format!("smol-random-{kind}.gguf"))];
        let (ours, _) = program.on_the_device(&arguments, &["norm"]);
        assert_agree(kind, &ours, &program.on_the_cpu(&arguments), 1e-4);
    }
}

#[test]
fn whisper_searches_five_beams_as_the_cpu_does() {
    let (file, speech) = (model("whisper-tiny-q5_0.bin"), model("speech.wav"));
    let transcribe = |place| {
        let arguments = ["GGML_SYCL_DEBUG=1", "whisper-cli", "-nt", "-t", "1", "-bs", "5", "-m", &file, "-f", &speech];
        on(place, DEBIAN).with(arguments).succeeds()
    };
    let (reference, outcome) = (transcribe("host"), transcribe("cpu"));
    assert!(reference.stdout.contains("what your country can do for you"), "{}", reference.stdout);
    assert_eq!(outcome.stdout, reference.stdout);
    assert_wholly_on_the_device(&outcome, &["norm"]);
    let has_five_columns = |node: &Node| node.dst.shape[1..] == [5, 1, 1] && node.sources[0].kind == "q5_0";
    assert!(outcome.log().nodes("MUL_MAT").iter().any(has_five_columns), "the beams share their matmuls");
}
