//! The library inside servers, all on the loopback address.

use crate::server::Server;
use crate::small_models::{SmallModel, TEXT};
use harness::{DEBIAN, Log, Run, first_number, in_lab, is_long, lines_after, model, on};
use serde_json::json;
use std::{fs, thread};

const SLOTS: usize = 4;
const MOST_TURNS: usize = 12;

/// Simulated matrix units are slow, so the short run takes a chip without them.
fn place() -> &'static str {
    if is_long() { "sim:bmg" } else { "sim:mtl" }
}

/// What a server holds while it is idle.
#[derive(Debug)]
struct Holdings {
    device_bytes: u64,
    pinned_bytes: u64,
    driver_objects: u64,
    modules_built: u64,
    resident_bytes: u64,
}

impl Server {
    fn holdings(&mut self) -> Holdings {
        let counters = self.idle_counters();
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        Holdings {
            device_bytes: counters.get("held.device"),
            pinned_bytes: counters.get("held.pinned"),
            // While a program runs, this counts the objects that are alive.
            driver_objects: counters.get("leaks"),
            modules_built: counters.calls("zeModuleCreate"),
            resident_bytes: 1024 * first_number(lines_after(&status, "VmRSS:")[0]) as u64,
        }
    }

    /// Asserts that a turn of serving leaves the server with no more than the turn before. Which batches come up depends
    /// on timing, so a few more kernels and plans are allowed.
    ///
    /// The simulated driver compiles in the server's process, where one kernel can leave over 100 MB resident. So
    /// resident memory is compared over the first turn that builds none.
    fn stays_flat(&mut self, serve: impl Fn(&Self, usize)) {
        serve(self, 0);
        let mut before = self.holdings();
        for turn in 1..=MOST_TURNS {
            serve(self, turn);
            let after = self.holdings();
            println!("{before:?}, then {after:?}");
            assert!(after.device_bytes <= before.device_bytes + (4 << 20));
            assert!(after.pinned_bytes <= before.pinned_bytes);
            assert!(after.driver_objects <= before.driver_objects + 40);
            if after.modules_built == before.modules_built {
                assert!(after.resident_bytes <= before.resident_bytes + before.resident_bytes / 10);
                return;
            }
            before = after;
        }
        panic!("the server still builds kernels after {MOST_TURNS} turns");
    }
}

#[test]
fn a_model_on_two_rpc_servers_matches_the_cpu_with_reordered_weights() {
    let with_rpc = |place| {
        let mut run = on(place, DEBIAN);
        run.current_dir(in_lab("sid-links/rpc"));
        run
    };
    let model = SmallModel::new(0);
    let mut servers = ["sim:dg2", "sim:bmg"].map(|place| {
        Server::start(with_rpc(place).with(["GGML_SYCL_DEBUG=1", "ggml-rpc-server", "--device", "SYCL0"]))
    });
    model.matches_the_cpu(with_rpc("host"), &format!("--rpc {},{}", servers[0].address, servers[1].address));

    let mut reordered = 0;
    for server in &mut servers {
        let (counters, text) = (server.idle_counters(), server.log());
        let log = Log::new(&text);
        assert!(counters.launches() > 40 && counters.launches_of("reorder") > 0 && log.restored().is_empty());
        let launches = log.launches_in("mul_mat_vec_q", "q8_0");
        assert!(!launches.is_empty() && launches.iter().all(|launch| launch.variant.has("REORDERED", 1)));
        reordered += log.reordered().len() as u64;
    }
    assert_eq!(reordered, 7 * model.layers + 1);
}

/// Each generated token, with the margin of its logit over the second best.
fn greedy(server: &Server, prompt: &str, slot: usize) -> Vec<(u64, f64)> {
    let request =
        json!({"prompt": prompt, "n_predict": 2 + prompt.len() % 3, "temperature": 0, "n_probs": 2, "id_slot": slot});
    let answer = server.post("/completion", request);
    let tokens = answer["completion_probabilities"].as_array().unwrap().iter().map(|token| {
        let [first, second] = [0, 1].map(|rank| token["top_logprobs"][rank]["logprob"].as_f64().unwrap());
        (token["id"].as_u64().unwrap(), first - second)
    });
    tokens.collect()
}

#[test]
fn llama_server_stays_right_and_flat_through_cancellations_and_saved_slots() {
    // Where the first two logits are closer than this, rounding may pick either token.
    const CLOSE: f64 = 0.5;
    let (model, folder) = (SmallModel::new(0), tempfile::tempdir().unwrap());
    let start = |place| {
        let run = on(place, DEBIAN).with(["llama-server", "-m", &model.path, "-np", &SLOTS.to_string()]);
        let run = run.with("-c 1024 -ngl 99 -fit off --cache-ram 0 --slot-save-path".split(' ')).with([folder.path()]);
        let mut server = Server::start(run);
        server.await_health();
        server
    };
    let words: Vec<_> = TEXT.split_whitespace().collect();
    let prompts: Vec<_> = (0..10).map(|index| words[7 * index..][..[1, 3, 6, 14, 30][index % 5]].join(" ")).collect();
    let reference = start("host");
    let expected: Vec<_> = prompts.iter().map(|prompt| greedy(&reference, prompt, 0)).collect();
    drop(reference);
    assert!(expected.iter().any(|tokens| tokens[0].1 > CLOSE));

    let requests_in_a_turn = if is_long() { 38 } else { 3 };
    let client = |server: &Server, slot: usize, number: usize| {
        let (index, file) = ((3 * slot + number) % prompts.len(), json!({"filename": format!("slot{slot}")}));
        if (number + slot) % 7 == 3 {
            let endless = json!({"prompt": prompts[index], "stream": true, "ignore_eos": true, "id_slot": slot});
            server.curl("/completion").args(["--max-time", "0.3", "--json", &endless.to_string()]).output().unwrap();
        }
        let ours = greedy(server, &prompts[index], slot);
        let clear = expected[index].iter().zip(&ours).take_while(|(cpu, ours)| cpu.1 > CLOSE || cpu.0 == ours.0);
        clear.for_each(|(cpu, ours)| assert_eq!(cpu.0, ours.0, "{}", prompts[index]));
        if (number + slot) % 5 == 1 {
            let saved = server.post(&format!("/slots/{slot}?action=save"), file.clone());
            greedy(server, &prompts[(index + 1) % prompts.len()], slot);
            assert_eq!(server.post(&format!("/slots/{slot}?action=restore"), file)["n_restored"], saved["n_saved"]);
            // This continues from the restored cache.
            let again = greedy(server, &prompts[index], slot);
            assert!(again[0].0 == expected[index][0].0 || expected[index][0].1 <= CLOSE);
        }
    };
    let mut server = start(place());
    server.stays_flat(|server, turn| {
        let numbers = turn * requests_in_a_turn..(turn + 1) * requests_in_a_turn;
        thread::scope(|scope| {
            for (slot, numbers) in (0..SLOTS).map(|slot| (slot, numbers.clone())) {
                scope.spawn(move || numbers.for_each(|number| client(server, slot, number)));
            }
        });
    });
    assert!(server.idle_counters().launches_of("mul_mat_vec_q") > 100 && server.log().contains("cancel task"));
}

#[test]
fn llama_server_ends_with_its_device_and_sends_nothing_made_up() {
    let (chat, embedder) = (SmallModel::new(0), model("minilm-f16.gguf"));
    for (model, options, path, request) in [
        (&chat.path, "-c 256", "/completion", json!({"prompt": "Hello", "n_predict": 1, "temperature": 0})),
        (&embedder, "--embeddings", "/embedding", json!({"content": "Hello"})),
    ] {
        let start = |rule: &str| {
            // Proofs would add submissions to the first start only.
            let settings = ["GGML_SYCL_SELF_CHECK=0", &format!("ZE_SIM_FAIL={rule}")];
            let run = on("sim:mtl", DEBIAN).with(settings).with(["llama-server", "-m", model]);
            let mut server =
                Server::start(run.with(format!("-ngl 99 -fit off -np 1 --no-warmup {options}").split(' ')));
            server.await_health();
            server
        };
        let mut healthy = start("");
        healthy.post(path, request.clone());
        let counters = healthy.idle_counters();
        assert!(counters.launches() > 20);

        // The last submission reads the result, so its graph has already been reported as a success.
        let last = counters.submissions();
        let mut server = start(&format!("zeCommandQueueExecuteCommandLists:{last}:lost"));
        let answer = server.curl(path).args(["--json", &request.to_string()]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&answer.stdout), "", "{path}");
        assert!(!answer.status.success());
        assert_eq!(server.process.wait().unwrap().code(), Some(75), "{}", server.log());
        assert_eq!(Log::new(&server.log()).messages_with("SYCL0 has failed").len(), 1, "{}", server.log());
    }
}

#[test]
fn whisper_server_stays_right_and_flat() {
    let run = on(place(), DEBIAN).with(["whisper-server", "-m", &model("whisper-tiny-q8_0.bin")]);
    let mut server = Server::start(run.with(["--no-timestamps", "--audio-ctx", "576"]));
    server.stays_flat(|server, _| {
        for _ in 0..if is_long() { 10 } else { 1 } {
            let fields = [format!("file=@{}", model("speech.wav")), "response_format=text".into()];
            let text =
                server.curl("/inference").args(fields.iter().flat_map(|field| ["--form", field])).succeeds().stdout;
            assert!(text.contains("ask not what your country can do for you"), "{text}");
        }
    });
    assert!(server.idle_counters().launches_of("mul_mat_vec_q") > 100);
}
