//! Compiling in the background, with Intel's real compiler.

use crate::server::Server;
use crate::small_models::synthetic;
use harness::{DEBIAN, Log, Run, c_program, on};
use serde_json::json;
use std::process::Command;
use std::time::Instant;
use tempfile::{NamedTempFile, TempDir};

const FINISHED: &str = "finished precompiling";
const SLOTS: usize = 4;

fn with_cache(cache: &TempDir) -> Command {
    let mut run = on("driver:bmg", DEBIAN);
    run.env_remove("GGML_SYCL_PRECOMPILE").env("SYCL_CACHE_DIR", cache.path());
    // Intel's own cache would make compilations too short to meet.
    run.with(["GGML_SYCL_DEBUG=1", "NEO_CACHE_PERSISTENT=0"])
}

fn serve(model: &NamedTempFile, cache: &TempDir, options: &[&str]) -> Server {
    let run = with_cache(cache).with("llama-server -v -ngl 99 -c 16384 -t 1 --cache-ram 0 -m".split(' '));
    let mut server = Server::start(run.with([model.path()]).with(options));
    server.await_health();
    server
}

/// Most messages are short. The turns of one request are batched together, the same way each time.
fn chat(server: &Server, turns: usize) -> u64 {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut histories, mut left, mut drafted) = (vec![Vec::new(); SLOTS], turns, 0);
    while left > 0 {
        random.shuffle(&mut histories);
        let talking = &mut histories[..random.usize(1..=SLOTS.min(left))];
        for history in &mut *talking {
            let longest = 1024 >> random.usize(..6);
            history.extend((0..random.usize(1..=longest)).map(|_| random.u32(300..2000)));
        }
        let request = json!({"prompt": talking, "n_predict": random.u32(4..24), "ignore_eos": true, "temperature": 0});
        let answer = server.post("/completion", request);
        let answers = answer.as_array().cloned().unwrap_or(vec![answer]);
        drafted += answers.iter().filter_map(|answer| answer["timings"]["draft_n"].as_u64()).sum::<u64>();
        left -= talking.len();
    }
    drafted
}

/// Gives the cache that the server leaves.
fn assert_no_turn_compiles(model: &NamedTempFile, draft: Option<&NamedTempFile>) -> TempDir {
    let cache = TempDir::new().unwrap();
    let drafting =
        draft.map(|draft| ["--spec-type", "draft-simple", "-ngld", "99", "-md", draft.path().to_str().unwrap()]);
    let mut server = serve(model, &cache, drafting.as_ref().map_or(&[], |options| options));
    let started = Instant::now();
    server.await_until(|server| server.log().contains(FINISHED));
    let (before, pause) = (server.log(), started.elapsed());
    assert_eq!(chat(&server, 30) > 0, draft.is_some());
    assert!(server.interrupt().success());

    let text = server.log();
    let (before, during) = (Log::new(&before), Log::new(&text[before.len()..]));
    println!("{} variants in the warm-up, {} in {pause:.0?}", before.compiled().len(), before.precompiled().len());
    assert!(during.has_launched("mul_mat_xmx") && during.has_launched("mul_mat_vec_xmx"));
    assert!(during.declined().is_empty() && before.precompiled().len() > 20);
    assert_eq!([during.compiled(), during.precompiled()], [[], []]);
    cache
}

#[test]
fn after_a_pause_no_turn_of_a_chat_compiles_and_a_later_start_has_nothing_to_do() {
    let model = synthetic("qwen2.5-1.5b", "q4_0", 2);
    let cache = assert_no_turn_compiles(&model, None);
    let mut server = serve(&model, &cache, &[]);
    server.await_until(|server| server.log().contains("an earlier start has precompiled"));
}

#[test]
#[ignore = "only with --long"]
fn no_turn_compiles_with_drafts_either() {
    let draft = synthetic("qwen2.5-1.5b", "q4_k_m", 2);
    for (name, weights) in [("llama-8b", "q4_k_m"), ("qwen3.5-35b", "q4_k_m"), ("llama-8b", "mixed")] {
        print!("{name} in {weights}: ");
        assert_no_turn_compiles(&synthetic(name, weights, 4), Some(&draft));
    }
}

#[test]
fn ctrl_c_meanwhile_runs_the_servers_own_shutdown() {
    let (model, cache) = (synthetic("qwen2.5-1.5b", "q4_0", 2), TempDir::new().unwrap());
    let mut server = serve(&model, &cache, &[]);
    server.await_until(|server| server.log().contains("ggml-sycl: precompiling"));
    // Without the server's handler, the signal would kill it.
    assert!(server.interrupt().success() && !server.log().contains(FINISHED), "{}", server.log());
}

#[test]
fn exit_waits_for_the_compilation_in_flight_and_no_longer() {
    let (program, model) = (c_program("exit_early", DEBIAN, &["-pthread"]), synthetic("qwen2.5-1.5b", "q4_0", 1));
    let cache = TempDir::new().unwrap();
    let (mut begun, kernels) = (0, || cache.path().join("ggml-sycl").read_dir().unwrap().count());
    for exiting_thread in ["main", "thread"] {
        let outcome = with_cache(&cache).with([&program]).with([model.path()]).with([exiting_thread]).outcome();
        assert!(outcome.code() == 42 && !outcome.stderr.contains(FINISHED), "{}", outcome.stderr);
        begun += outcome.log().compiled().len() + outcome.log().precompiled().len();
        assert_eq!(kernels(), begun, "a compilation was cut off");
    }
}
