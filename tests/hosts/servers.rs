//! The library inside servers, all on the loopback address.

use crate::run::{DEBIAN, Run, is_long, lab, lines_after, model, succeed};
use crate::small_models::SmallModel;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};
use tempfile::NamedTempFile;

const REPORT_EVERY: Duration = Duration::from_millis(100);
const SLOTS: usize = 4;

/// Simulated matrix units are slow, so the short run takes a chip without them.
fn place() -> &'static str {
    if is_long() { "sim:bmg" } else { "sim:mtl" }
}

struct Server {
    address: String,
    process: Child,
    log: NamedTempFile,
    run: Run,
}

impl Server {
    fn start(run: Run) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let (mut run, log) =
            (run.with(["--host", "127.0.0.1", "--port", &address.port().to_string()]), NamedTempFile::new().unwrap());
        run.command.env("ZE_SIM_REPORT_EVERY_MS", REPORT_EVERY.as_millis().to_string());
        let process = run.command.stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut server = Self { address: address.to_string(), process, log, run };
        server.await_until(|server| TcpStream::connect(&server.address).is_ok());
        server
    }

    fn await_until(&mut self, is_ready: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !is_ready(self) {
            assert!(self.process.try_wait().unwrap().is_none() && start.elapsed().as_secs() < 600, "{}", self.log());
            thread::sleep(REPORT_EVERY);
        }
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    fn curl(&self, path: &str) -> Command {
        let mut command = Command::new("curl");
        command.args(["--silent", "--noproxy", "*", "--fail-with-body", &format!("http://{}{path}", self.address)]);
        command
    }

    fn post(&self, path: &str, body: Value) -> Value {
        serde_json::from_str(&succeed(self.curl(path).args(["--json", &body.to_string()])).stdout).unwrap()
    }

    /// The counts once they have stood still for a second, in which the server therefore made no driver call.
    fn idle_counts(&mut self) -> HashMap<String, u64> {
        self.await_until(|server| {
            let before = server.run.counts();
            thread::sleep(10 * REPORT_EVERY);
            !before.is_empty() && before == server.run.counts()
        });
        let counts = self.run.counts();
        assert_eq!(counts["violations"], 0, "{:#?}", lines_after(&self.log(), "ze-sim:"));
        counts
    }

    /// Device memory, pinned memory, the driver's live objects, and resident memory.
    fn holdings(&mut self) -> [u64; 4] {
        let counts = self.idle_counts();
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let resident = crate::run::first_number(lines_after(&status, "VmRSS:")[0]) as u64;
        [counts["held.device"], counts["held.pinned"], counts["leaks"], resident << 10]
    }

    /// Serves twice, and asserts that the second turn took nothing more. Which batches come up depends on timing, so
    /// the objects of a few more kernels and plans are allowed.
    fn stays_flat(&mut self, serve: impl Fn(&Self, usize)) {
        let [warm, last] = [0, 1].map(|turn| {
            serve(self, turn);
            self.holdings()
        });
        println!("device, pinned, objects, resident: {warm:?}, then {last:?}");
        let allowed = [warm[0] + (4 << 20), warm[1], warm[2] + 40, warm[3] + warm[3] / 10];
        assert!(last.iter().zip(allowed).all(|(held, most)| *held <= most));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

#[test]
fn a_model_on_two_rpc_servers_matches_the_cpu_with_reordered_weights() {
    let with_rpc = |place| {
        let mut run = Run::on(place, DEBIAN);
        run.command.current_dir(lab().join("sid-links/rpc"));
        run
    };
    let model = SmallModel::with_reference(0);
    let mut servers = ["sim:dg2", "sim:bmg"].map(|place| {
        Server::start(with_rpc(place).with(["GGML_SYCL_DEBUG=1", "ggml-rpc-server", "--device", "SYCL0"]))
    });
    model.matches_the_cpu(with_rpc("host"), &format!("--rpc {},{}", servers[0].address, servers[1].address));

    let mut reordered = 0;
    for server in &mut servers {
        let (counts, log) = (server.idle_counts(), server.log());
        assert!(counts["launches"] > 40 && counts["kernel.reorder"] > 0 && !log.contains("ggml-sycl: restoring"));
        assert!(
            lines_after(&log, "ggml-sycl: launch mat_vec q8_0").iter().all(|launch| launch.contains("INTERLEAVED=1"))
        );
        reordered += lines_after(&log, "ggml-sycl: reordering ").len() as u64;
    }
    assert_eq!(reordered, 7 * model.layers + 1);
}

/// Each token with the lead of its logit over the next one's.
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
    const CLOSE: f64 = 0.5;
    let (model, folder) = (SmallModel::new(0), tempfile::tempdir().unwrap());
    let start = |place| {
        let run = Run::on(place, DEBIAN).with(["llama-server", "-m", &model.path, "-np", &SLOTS.to_string()]);
        let run = run.with("-c 1024 -ngl 99 -fit off --cache-ram 0 --slot-save-path".split(' ')).with([folder.path()]);
        let mut server = Server::start(run);
        server.await_until(|server| server.curl("/health").output().unwrap().status.success());
        server
    };
    let words: Vec<_> = include_str!("text.txt").split_whitespace().collect();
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
    assert!(server.idle_counts()["kernel.mat_vec"] > 100 && server.log().contains("cancel task"));
}

#[test]
fn llama_server_ends_with_its_device_and_sends_nothing_made_up() {
    let (chat, embedder) = (SmallModel::new(0), model("minilm-f16.gguf"));
    for (model, options, path, request) in [
        (&chat.path, "-c 256", "/completion", json!({"prompt": "Hello", "n_predict": 1, "temperature": 0})),
        (&embedder, "--embeddings", "/embedding", json!({"content": "Hello"})),
    ] {
        let start = |rule: &str| {
            let run = Run::on("sim:mtl", DEBIAN).with([&format!("ZE_SIM_FAIL={rule}"), "llama-server", "-m", model]);
            let mut server =
                Server::start(run.with(format!("-ngl 99 -fit off -np 1 --no-warmup {options}").split(' ')));
            server.await_until(|server| server.curl("/health").output().unwrap().status.success());
            server
        };
        let mut healthy = start("");
        healthy.post(path, request.clone());
        let counts = healthy.idle_counts();
        assert!(counts["launches"] > 20);

        // The last submission reads the result, so its graph has already been reported as a success.
        let last = counts["calls.zeCommandQueueExecuteCommandLists"];
        let mut server = start(&format!("zeCommandQueueExecuteCommandLists:{last}:lost"));
        let answer = server.curl(path).args(["--json", &request.to_string()]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&answer.stdout), "", "{path}");
        assert!(!answer.status.success());
        assert_eq!(server.process.wait().unwrap().code(), Some(75), "{}", server.log());
        assert_eq!(lines_after(&server.log(), "SYCL0 has failed").len(), 1, "{}", server.log());
    }
}

#[test]
fn whisper_server_stays_right_and_flat() {
    let run = Run::on(place(), DEBIAN).with(["whisper-server", "-m", &model("whisper-tiny-q8_0.bin")]);
    let mut server = Server::start(run.with(["--no-timestamps", "--audio-ctx", "576"]));
    server.stays_flat(|server, _| {
        for _ in 0..if is_long() { 10 } else { 1 } {
            let fields = [format!("file=@{}", model("speech.wav")), "response_format=text".into()];
            let text =
                succeed(server.curl("/inference").args(fields.iter().flat_map(|field| ["--form", field]))).stdout;
            assert!(text.contains("ask not what your country can do for you"), "{text}");
        }
    });
    assert!(server.idle_counts()["kernel.mat_vec"] > 100);
}
