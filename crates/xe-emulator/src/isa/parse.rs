//! Reads the disassembler's lines, such as `(W&~f0.1) add (16|M0) (lt)f0.0 r3.0<1>:d r4.0<1;1,0>:d 1:w {I@2,$3.dst}`.

use super::alu::{Alu, Condition, Opcode};
use super::message::{Message, Payload, Send, Space};
use super::operand::{FLAGS, NULL, Operand, Type, number, register};
use super::schedule::Schedule;
use super::{Branch, Combine, Dpas, Instruction, Isa, Operation, Precision, Predicate, Program};
use crate::error::Error;
use std::mem::discriminant;

/// One instruction, cut into words.
struct Line<'a> {
    isa: Isa,
    /// What is in the parentheses before the name.
    guard: &'a str,
    name: &'a str,
    lanes: u8,
    first_channel: u8,
    operands: Vec<&'a str>,
    options: Vec<&'a str>,
}

impl Program {
    /// `offsets` has each instruction's, and then the end's, in bytes.
    pub fn parse(text: &str, offsets: &[usize], isa: Isa) -> Result<Self, Error> {
        let tidy = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        let texts = text.lines().map(tidy).filter(|line| !line.is_empty() && !line.starts_with("//"));
        let texts: Vec<_> = texts.collect();
        if texts.len() + 1 != offsets.len() {
            return Err(Error::Listing { lines: texts.len(), instructions: offsets.len() - 1 });
        }
        let listing: Vec<_> = offsets.iter().copied().zip(texts).collect();
        let parse = |(offset, text): &(usize, String)| {
            let target = |word: &str| offsets.binary_search(&offset.checked_add_signed(number(word)? as isize)?).ok();
            Line::new(text, isa).instruction(&target)
        };
        let (instructions, schedules): (_, Vec<Schedule>) = listing.iter().map(parse).unzip();
        let named = text.split(|c: char| !c.is_ascii_alphanumeric());
        let registers =
            named.filter_map(|word| word.strip_prefix('r')?.parse().ok()).max().map_or(0, |last: usize| last + 1);
        let uses_scratch =
            schedules.iter().any(|schedule| schedule.route.is_some_and(|route| route.space == Space::Scratch));
        let asks_where_it_runs = text.contains("sr0.0");
        let mut program = Self { isa, instructions, schedules, listing, registers, uses_scratch, asks_where_it_runs };
        program.mark_reconvergence();
        if isa == Isa::XeHpg {
            program.drop_dummy_dpas();
        }
        Ok(program)
    }

    fn mark_reconvergence(&mut self) {
        for index in 0..self.instructions.len() {
            let waits_at = match self.instructions[index].operation {
                Operation::Branch(Branch::Leave { target, .. }) => target,
                Operation::Branch(Branch::Repeat(_) | Branch::Call { .. }) => index + 1,
                _ => continue,
            };
            if let Some(instruction) = self.instructions.get_mut(waits_at) {
                instruction.reconverges = true;
            }
        }
    }

    /// To work around an erratum of Arc A, the compiler puts a `dpas` of any two equal factors before a real one. It
    /// seems to overwrite the sums, but the real one has read them before it finishes, and then overwrites its result.
    fn drop_dummy_dpas(&mut self) {
        for index in 1..self.instructions.len() {
            if let [first, second] = &mut self.instructions[index - 1..=index]
                && let (Operation::Dpas(dummy), Operation::Dpas(real)) = (&first.operation, &second.operation)
                && dummy.addend.is_none()
                && dummy.a.0 == dummy.b.0
                && dummy.dst == real.dst
                && self.listing[index - 1].1.contains("Atomic")
            {
                first.operation = Operation::Nothing;
            }
        }
    }
}

fn in_parentheses(word: &str) -> Option<(&str, &str)> {
    word.strip_prefix('(')?.split_once(')')
}

impl<'a> Line<'a> {
    fn new(text: &'a str, isa: Isa) -> Self {
        let code = text.split("//").next().unwrap_or_default();
        let (code, options) = code.split_once('{').unwrap_or((code, ""));
        let (guard, code) = in_parentheses(code).unwrap_or(("", code));
        let mut words = code.split_whitespace().peekable();
        let name = words.next().unwrap_or_default();
        let width = |word: &str| {
            let (lanes, first) = in_parentheses(word)?.0.split_once("|M")?;
            Some((lanes.parse().ok()?, first.parse().ok()?))
        };
        let (lanes, first_channel) = words.next_if(|word| width(word).is_some()).and_then(width).unwrap_or((1, 0));
        let options = options.split([',', '}', ' ']).filter(|option| !option.is_empty()).collect();
        Self { isa, guard, name, lanes, first_channel, operands: words.collect(), options }
    }

    fn instruction(&self, target: &dyn Fn(&str) -> Option<usize>) -> (Instruction, Schedule) {
        let unknown = |what: &str| Operation::Unknown(what.to_owned());
        let mut instruction = Instruction {
            operation: self.operation(target).unwrap_or_else(unknown),
            lanes: u32::MAX >> (32 - self.lanes),
            first_channel: self.first_channel,
            ignores_mask: self.guard.starts_with('W'),
            predicate: None,
            reconverges: false,
        };
        let flag = self.guard.trim_start_matches(['W', '&']);
        if !flag.is_empty() {
            let is_for_the_whole_thread = matches!(
                instruction.operation,
                Operation::WaitAtBarrier | Operation::Send(Message::SignalBarrier(_) | Message::EndOfThread)
            );
            instruction.predicate = self.predicate(flag).filter(|_| !is_for_the_whole_thread);
            if instruction.predicate.is_none() {
                instruction.operation = unknown(flag);
            }
        }

        let first_operand = self.operands.iter().find_map(|word| self.operand(word.trim_start_matches("(sat)")).ok());
        let dst_type = first_operand.map_or(Type::U32, |operand| operand.kind);
        let mut schedule = Schedule::new(&instruction, self.name, dst_type, self.isa);
        for &option in &self.options {
            let is_known = match option {
                "Compacted" | "Atomic" | "ExBSO" | "Serialize" | "NoAccSBSet" | "Switch" => true,
                "EOT" => matches!(instruction.operation, Operation::Send(Message::EndOfThread)),
                "AccWrEn" => matches!(&instruction.operation, Operation::Alu(alu) if alu.accumulator.is_some()),
                mark => schedule.add_mark(mark).is_some(),
            };
            if !is_known {
                instruction.operation = unknown(option);
            }
        }
        match self.name {
            "sync.allrd" => schedule.waits_for_reads |= self.tokens(),
            "sync.allwr" => schedule.waits_for_writes |= self.tokens(),
            _ => {}
        }
        (instruction, schedule)
    }

    /// The tokens that a `sync` lists, or all if it lists none.
    fn tokens(&self) -> u32 {
        let Some((list, _)) = self.operands.first().and_then(|word| in_parentheses(word)) else { return u32::MAX };
        list.split(['$', ',']).flat_map(str::parse::<u32>).fold(0, |set, token| set | 1 << token)
    }

    /// The bit of a flag register such as `f1.1` that belongs to lane 0.
    fn flag_bit(&self, name: &str) -> Option<u8> {
        let byte = register(name, 2, self.isa)?.checked_sub(FLAGS).filter(|byte| *byte < 16)?;
        Some(byte as u8 * 8 + self.first_channel)
    }

    fn predicate(&self, text: &str) -> Option<Predicate> {
        let (flag, function) = text.trim_start_matches('~').split_at_checked("f0.0".len())?;
        let group = |size: &str| if size.is_empty() { Some(self.lanes) } else { size.strip_suffix('h')?.parse().ok() };
        let combine = match function.split_at_checked(".any".len()) {
            None => Combine::No,
            Some((".any", size)) => Combine::Any(group(size)?),
            Some((".all", size)) => Combine::All(group(size)?),
            Some(_) => return None,
        };
        Some(Predicate { first_bit: self.flag_bit(flag)?, inverted: text.starts_with('~'), combine })
    }

    fn operand(&self, word: &'a str) -> Result<Operand, &'a str> {
        Operand::parse(word, self.lanes, self.isa).ok_or(word)
    }

    /// The offset of a register of any type and region.
    fn start_of(&self, word: &'a str, element_bytes: usize) -> Result<usize, &'a str> {
        register(word.split(['<', ':']).next().unwrap_or_default(), element_bytes, self.isa).ok_or(word)
    }

    /// The error is the word that is not known.
    fn operation(&self, target: &dyn Fn(&str) -> Option<usize>) -> Result<Operation, &'a str> {
        let target = |word: &'a str| target(word).ok_or(word);
        let branch = match (self.name, &self.operands[..]) {
            ("nop" | "sync.nop" | "sync.allrd" | "sync.allwr", _) => return Ok(Operation::Nothing),
            ("sync.bar", ["null" | "0x0"]) => return Ok(Operation::WaitAtBarrier),
            ("jmpi", [distance]) => Branch::Jump(target(distance)?),
            ("goto.b", [_, distance]) => Branch::Repeat(target(distance)?),
            ("goto", [join, distance]) => Branch::Leave { target: target(distance)?, next_join: target(join)? },
            ("join", [join]) => Branch::Join(target(join)?),
            ("call", [link, distance]) => Branch::Call { target: target(distance)?, link: self.start_of(link, 4)? },
            ("ret", [link]) => Branch::Return { link: self.start_of(link, 4)? },
            (name, _) if name.starts_with("send.") => return self.send(&name["send.".len()..]),
            (name, _) if name.starts_with("dpas.8x") => return self.dpas(&name["dpas.8x".len()..]),
            _ => return self.alu().map(Operation::Alu),
        };
        Ok(Operation::Branch(branch))
    }

    fn alu(&self) -> Result<Alu, &'a str> {
        let opcode = Opcode::parse(self.name, self.options.contains(&"AccWrEn"), self.isa).ok_or(self.name)?;
        let mut words = &self.operands[..];
        let mut condition = None;
        if let Some((&word, rest)) = words.split_first()
            && let Some((name, flag)) = in_parentheses(word).filter(|(name, _)| *name != "sat")
        {
            condition = Some(Condition::parse(name).zip(self.flag_bit(flag)).ok_or(word)?);
            words = rest;
        }
        let (dst, sources) = words.split_first().ok_or(self.name)?;
        let mut sources: Vec<_> = sources.iter().map(|word| self.operand(word)).collect::<Result<_, _>>()?;
        let (saturates, dst) = (dst.starts_with("(sat)"), self.operand(dst.trim_start_matches("(sat)"))?);
        // `mac` is a `mad` whose addend is in the accumulator, at the same place as its result in a register.
        if self.name == "mac" {
            sources.insert(0, dst.in_accumulator(self.isa).filter(|_| self.first_channel == 0).ok_or(self.name)?);
        }
        Alu::new(opcode, dst, &sources, saturates, condition, self.isa).ok_or(self.name)
    }

    fn send(&self, unit: &'a str) -> Result<Operation, &'a str> {
        let [result, addresses, data, extended, descriptor] = self.operands[..] else { return Err(self.name) };
        let result = Some(self.start_of(result, 1)?).filter(|at| *at != NULL);
        let payload = Payload { result, addresses: self.start_of(addresses, 1)?, data: self.start_of(data, 1)? };
        let send = Send {
            unit,
            lanes: self.lanes.into(),
            payload,
            descriptor: number(descriptor).ok_or(descriptor)? as u32,
            // It is a number, a register, or `NUMBER:REGISTER`.
            extended: extended.split(':').find_map(number).unwrap_or(0) as u32,
            extended_register: extended.split(':').find_map(|name| register(name, 4, self.isa)),
        };
        send.decode(self.isa).map(Operation::Send).ok_or(descriptor)
    }

    fn dpas(&self, rows: &'a str) -> Result<Operation, &'a str> {
        let [dst, addend, b, a] = self.operands[..] else { return Err(self.name) };
        let factor = |word: &'a str| {
            let precision = match word.rsplit(':').next().unwrap_or_default() {
                "hf" => Precision::F16,
                "bf" => Precision::Bf16,
                "b" => Precision::Integer { bits: 8, signed: true },
                "ub" => Precision::Integer { bits: 8, signed: false },
                "s4" => Precision::Integer { bits: 4, signed: true },
                "u4" => Precision::Integer { bits: 4, signed: false },
                _ => return Err(word),
            };
            let element_bytes = if matches!(precision, Precision::Integer { .. }) { 1 } else { 2 };
            Ok((self.start_of(word, element_bytes)?, precision))
        };
        let sums = |word: &'a str| match word.rsplit(':').next() {
            Some("f" | "d" | "ud") => self.start_of(word, 4),
            _ => Err(word),
        };
        let (addend, rows) = (Some(sums(addend)?).filter(|at| *at != NULL), rows.parse().or(Err(self.name))?);
        let (a, b) = (factor(a)?, factor(b)?);
        if discriminant(&a.1) != discriminant(&b.1) {
            return Err(self.name);
        }
        Ok(Operation::Dpas(Dpas { dst: sums(dst)?, addend, a, b, rows }))
    }
}
