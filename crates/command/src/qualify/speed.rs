//! A model's speed on this library and on the host's other backends.
//!
//! Where there is time for it, the method is that of `scripts/bench`: a prompt of 512 tokens and 128 generated ones,
//! each test listed twice with the second counting, and the median of three repetitions.

use super::report::{Step, rounded};
use crate::llama::bench::{NO_DEVICE, Record, Run, Tests};
use crate::llama::{BENCH, Device, Host, Model, Setup};
use crate::progress::Progress;
use anyhow::Result;
use serde_json::{Value, json};

/// Roughly, how many tokens of a prompt take as long as a generated one.
const PROMPT_SPEED_UP: f64 = 8.0;

#[derive(Clone, Copy)]
struct Method {
    prompt: u64,
    generation: u64,
    repetitions: u64,
    /// The first measurement in a process can be slow even after llama-bench's warm-up, most of all on Vulkan.
    listings: u64,
}

/// From the longest to the shortest.
const METHODS: [Method; 4] = [
    Method { prompt: 512, generation: 128, repetitions: 3, listings: 2 },
    Method { prompt: 512, generation: 32, repetitions: 1, listings: 2 },
    Method { prompt: 128, generation: 16, repetitions: 1, listings: 1 },
    Method { prompt: 32, generation: 4, repetitions: 1, listings: 1 },
];

impl Method {
    fn tests(self) -> Tests {
        let listed = |size| vec![size; self.listings as usize];
        Tests { prompts: listed(self.prompt), generations: listed(self.generation), repetitions: self.repetitions }
    }

    /// At this speed of generating. The warm-up is one more prompt.
    fn seconds(self, speed: f64) -> f64 {
        let prompts = (self.prompt * (self.repetitions + 1)) as f64 / PROMPT_SPEED_UP;
        self.listings as f64 * (prompts + (self.generation * self.repetitions) as f64) / speed
    }
}

struct Contender<'a> {
    title: String,
    description: String,
    device: String,
    setup: &'a Setup,
    is_ours: bool,
}

/// In tokens a second.
struct Speeds {
    method: Method,
    prompt: f64,
    generation: f64,
}

pub struct Race<'a> {
    pub host: &'a Host,
    pub model: &'a Model,
    pub progress: &'a Progress,
    /// About how long each backend may take.
    pub seconds: f64,
    /// Our devices, each with its bandwidth in bytes a second, if that was measured.
    pub devices: &'a [(Device, Option<f64>)],
}

impl Race<'_> {
    /// Gives the length of the prompt, if this library has been timed.
    pub fn run(&self, step: &mut Step) -> Result<Option<u64>> {
        let contenders = self.contenders(step)?;
        let (mut results, mut shared_method) = (Vec::new(), None);
        for (index, contender) in contenders.iter().enumerate() {
            self.progress.reach(index, contenders.len());
            // The GPUs share a method, since speed depends on the length of a prompt. The CPU may need a shorter one.
            let method = match shared_method {
                Some(method) if contender.device != NO_DEVICE => Some(method),
                _ => self.longest_affordable(step, contender)?.map(|own| own.max(shared_method.unwrap_or(0))),
            };
            shared_method = shared_method.or(method);
            results.push(match method {
                Some(method) => self.time(step, contender, METHODS[method])?,
                None => None,
            });
        }

        let mut rows = Vec::new();
        for (contender, speeds) in contenders.iter().zip(&results) {
            let mut row = vec![json!(contender.title), json!(contender.description)];
            row.extend(speeds.iter().flat_map(|Speeds { method, prompt, generation }| {
                let tests = format!("pp{}, tg{}", method.prompt, method.generation);
                [rounded(*prompt), rounded(*generation), json!(tests), json!(method.repetitions)]
            }));
            row.resize(6, Value::Null);
            rows.push(row);
        }
        step.add_table(&["Backend", "Device", "Prefill, tokens/s", "Decode, tokens/s", "Tests", "Repetitions"], rows);
        for ((device, bandwidth), speeds) in self.devices.iter().zip(&results) {
            let Some(ours) = speeds else { continue };
            let peers = contenders.iter().zip(&results).skip(self.devices.len());
            self.sum_up(step, &device.name, ours, *bandwidth, peers);
        }
        Ok(results[0].as_ref().map(|ours| ours.method.prompt))
    }

    fn sum_up<'a>(
        &self,
        step: &mut Step,
        device: &str,
        ours: &Speeds,
        bandwidth: Option<f64>,
        peers: impl Iterator<Item = (&'a Contender<'a>, &'a Option<Speeds>)>,
    ) {
        let (prefill, decode) = (rounded(ours.prompt), rounded(ours.generation));
        let mut line = format!("{device}: {prefill} tokens a second in prefill, and {decode} in decode");
        if let Some(bandwidth) = bandwidth {
            let read = ours.generation * self.model.bytes_per_token;
            line += &format!(
                ", which reads {} GB/s, {:.0}% of the bandwidth",
                rounded(read / 1e9),
                100.0 * read / bandwidth
            );
        }
        step.findings.push(line + ".");

        let mut rows = Vec::new();
        for (Contender { title, .. }, speeds) in peers {
            let Some(theirs) = speeds else {
                step.findings.push(format!("  No ratio to {title}, which did not run."));
                continue;
            };
            let [prefill, decode] = [ours.prompt / theirs.prompt, ours.generation / theirs.generation].map(rounded);
            let caveat = if theirs.method.generation == ours.method.generation { "" } else { ", timed more briefly" };
            step.findings.push(format!("  Ratio to {title}{caveat}: {prefill} in prefill, {decode} in decode."));
            rows.push(vec![json!(title), prefill, decode]);
        }
        step.add_table(&[&format!("Ratio of {device} to"), "Prefill", "Decode"], rows);
    }

    /// Our devices come first, and the CPU last.
    fn contenders(&self, step: &mut Step) -> Result<Vec<Contender<'_>>> {
        let Host { ours, as_it_is, before_install, has_another_library, .. } = self.host;
        let mut contenders = Vec::new();
        let mut add = |owner: &str, device: &Device, setup, is_ours| {
            let (title, description) = (format!("{owner}{}", device.name), device.description.clone());
            contenders.push(Contender { title, description, device: device.name.clone(), setup, is_ours });
        };
        self.devices.iter().for_each(|(device, _)| add("this library's ", device, ours, true));

        let upstreams = before_install.as_ref().or(has_another_library.then_some(as_it_is));
        if let Some(setup) = upstreams {
            let (devices, listing) = setup.devices(self.progress)?;
            let is_this_project = listing.log.contains("ggml-sycl: version ");
            if !devices.iter().any(Device::is_sycl) || is_this_project && before_install.is_some() {
                step.findings.push(
                    "Upstream's library does not start here; to compare with it, load oneAPI's environment.".into(),
                );
                step.quote("With upstream's library:", listing.last_words());
            } else {
                let owner = if is_this_project { "the installed release's " } else { "upstream's " };
                devices.iter().filter(|device| device.is_sycl()).for_each(|device| add(owner, device, setup, false));
            }
        }

        // A host that is linked against upstream's library starts only with that or with ours.
        let (mut setup, (mut devices, listing)) = (as_it_is, as_it_is.devices(self.progress)?);
        if !listing.has_succeeded() {
            (setup, devices) = (ours, ours.devices(self.progress)?.0);
        }
        devices.iter().filter(|device| !device.is_sycl()).for_each(|device| add("", device, setup, false));
        let (title, description, device) = ("the CPU".into(), "CPU".into(), NO_DEVICE.into());
        contenders.push(Contender { title, description, device, setup: ours, is_ours: false });
        Ok(contenders)
    }

    /// An index of [`METHODS`], from the speed of a few tokens.
    fn longest_affordable(&self, step: &mut Step, contender: &Contender) -> Result<Option<usize>> {
        let shortest = METHODS.len() - 1;
        if self.seconds == 0.0 {
            return Ok(Some(shortest));
        }
        let records = self.bench(step, contender, &Tests { prompts: vec![], generations: vec![4], repetitions: 2 })?;
        let is_affordable = |method: &Method, probe: &Record| method.seconds(probe.best_speed()) <= self.seconds;
        Ok(records.first().map(|probe| METHODS.iter().position(|own| is_affordable(own, probe)).unwrap_or(shortest)))
    }

    fn time(&self, step: &mut Step, contender: &Contender, method: Method) -> Result<Option<Speeds>> {
        let records = self.bench(step, contender, &method.tests())?;
        let prompt = records.iter().rfind(|record| record.n_prompt > 0);
        let generation = records.iter().rfind(|record| record.n_gen > 0);
        let Some((prompt, generation)) = prompt.zip(generation) else { return Ok(None) };
        if step.notes.is_empty() {
            let (kind, build, read) =
                (&prompt.model_type, prompt.build_number, rounded(self.model.bytes_per_token / 1e6));
            step.notes.push(format!("{kind}, in llama.cpp build {build}. A token reads {read} MB of its weights."));
        }
        Ok(Some(Speeds { method, prompt: prompt.speed(), generation: generation.speed() }))
    }

    /// No records if it fails. Another backend's trouble is no fault of ours.
    fn bench(&self, step: &mut Step, contender: &Contender, tests: &Tests) -> Result<Vec<Record>> {
        let Contender { title, device, setup, is_ours, .. } = contender;
        let Run { records, outcome, trouble } =
            tests.run(tests.command(setup, self.model, device), device, self.progress, |_| {})?;
        if *is_ours {
            step.heed(&outcome);
        }
        let Some(trouble) = trouble else { return Ok(records) };
        if *is_ours {
            step.fail(format!("on {device}, {BENCH} {trouble}"));
        }
        step.quote(format!("On {title}:"), format!("{}\n{BENCH} {trouble}", outcome.last_words()));
        Ok(Vec::new())
    }
}
