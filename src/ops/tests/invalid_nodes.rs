//! A seeded property test. Behind RPC any node may arrive, and a panic while it is planned would cost the device.
//! `ctest/invalid_nodes.c` checks what the kernels then do with mistakes that are small enough to run.

use super::*;
use crate::driver::DeviceProfile;
use crate::error::{Error, catching};
use fastrand::Rng;

/// What `ctest/invalid_nodes.c` lists.
const NODES: &str = include_str!("../../../tests/small-nodes.txt");

fn parse(line: &'static str) -> Node {
    let mut fields = line.split(" | ");
    let op = fields.next().unwrap();
    let mut lists = fields.map(|field| field.split(' ').map(|word| word.parse().unwrap()).collect::<Vec<u64>>());
    let parameters = lists.next().unwrap();
    let tensor = |(numbers, slot): (Vec<u64>, u64)| {
        let tensor = Tensor::contiguous(Type(numbers[0] as u32), numbers[1..5].try_into().unwrap(), slot << 44);
        Tensor { strides: numbers[5..].try_into().unwrap(), ..tensor }
    };
    let tensors: Vec<_> = lists.zip(1..).map(tensor).collect();
    Node { parameters: std::array::from_fn(|word| parameters[word] as u32), ..node(op, tensors[0], &tensors[1..]) }
}

fn number_near(old: u64, random: &mut Rng) -> u64 {
    let power = 1 << random.choice([8, 16, 20, 24, 28, 30, 31, 32, 63]).unwrap();
    let small = [0, 1, old.wrapping_add(1), old.wrapping_sub(1), old / 2, old.wrapping_mul(2)];
    random.choice([&small[..], &[power, power - 1, MAX_ITEMS, u64::MAX]].concat()).unwrap()
}

fn make_a_mistake(node: &mut Node, others: &[Node], random: &mut Rng) {
    let mut tensors: Vec<_> = node.sources.iter_mut().flatten().chain([&mut node.result]).collect();
    let (chosen, d, kind) = (random.usize(..tensors.len()), random.usize(..4), random.u8(..12));
    let (size, other_size) = (tensors[chosen].shape[d], number_near(tensors[chosen].shape[d], random));
    match kind {
        // The same change throughout gets past more checks.
        0..6 => {
            for (_, tensor) in tensors.into_iter().enumerate().filter(|(index, _)| kind < 4 || *index == chosen) {
                let is_changed = |e: usize| tensor.shape[e] == size && (e == d || size > 1 && kind < 4);
                tensor.shape = [0, 1, 2, 3].map(|e| if is_changed(e) { other_size } else { tensor.shape[e] });
                if tensor.shape.iter().fold(1, |matmul, size| size.max(&1).saturating_mul(matmul)) < 1 << 50 {
                    *tensor = Tensor::contiguous(tensor.kind, tensor.shape, tensor.location);
                }
            }
        }
        6 => tensors[chosen].strides[d] = number_near(tensors[chosen].strides[d], random),
        7 => tensors[chosen].kind = Type(random.u32(..46)),
        8 => node.op = random.choice(others).unwrap().op,
        9 if chosen < node.sources.len() => node.sources[chosen] = node.source(random.usize(..8)),
        _ => {
            let word = &mut node.parameters[random.usize(..16) >> random.u8(..3)];
            *word = number_near(u64::from(*word), random) as u32;
        }
    }
}

#[test]
fn an_invalid_node_is_declined_or_bound_without_a_panic() {
    const LARGEST_BUFFER: u64 = 1 << 36;
    let (nodes, mut random): (Vec<_>, _) = (NODES.lines().map(parse).collect(), Rng::with_seed(1));
    let (mut bound, mut declined, mut panics) = (0, 0, std::collections::BTreeMap::new());
    let rounds = if std::env::var_os("GGML_LONG_TESTS").is_some() { 3_000_000 } else { 100_000 };
    for original in nodes.iter().cycle().take(rounds) {
        let mut node = original.clone();
        (0..random.u8(1..4)).for_each(|_| make_a_mistake(&mut node, &nodes, &mut random));
        // Reading the graph has dropped or refused the others.
        let fits = |tensor: &Tensor| tensor.range().end - tensor.location <= LARGEST_BUFFER;
        if node.result.is_empty() || !node.tensors().all(fits) {
            continue;
        }
        let chips = [DeviceProfile::XE2, DeviceProfile::XE_HPG, DeviceProfile::XE_LP];
        let device = random.choice(chips).unwrap().with_cores(B580.cores);
        let plan = || match select(&node, &SETTINGS) {
            Ok(operation) => operation.bind(&mut Binder::new(&mut Imagined, device)).map(|()| true),
            Err(_) => Ok(false),
        };
        match catching(plan) {
            Ok(true) => bound += 1,
            Ok(false) | Err(Error::Invalid(_)) => declined += 1,
            Err(error) => _ = panics.insert(format!("{}: {error}", node.op), format!("{node} {:?}", node.parameters)),
        }
    }
    assert!(panics.is_empty(), "{panics:#?}");
    assert!(bound > 10_000 && declined > 10_000, "{bound} were bound, and {declined} declined");
}

#[test]
fn a_graph_of_millions_of_launches_fails_before_it_fills_the_memory() {
    let source = Tensor { strides: [0; 4], ..Tensor::contiguous(Type::F32, [1 << 30, 1 << 10, 1, 1], 0) };
    let top = node("TOP_K", Tensor::contiguous(Type::I32, [5000, 1 << 10, 1, 1], 1 << 44), &[source]);
    let (operation, mut memory) = (select(&top, &SETTINGS).unwrap(), Imagined);
    let mut binder = Binder::new(&mut memory, B580);
    let failure = (0..100).find_map(|_| operation.bind(&mut binder).err());
    assert_eq!(failure.unwrap().to_string(), "the graph needs more than 262144 launches");
}
