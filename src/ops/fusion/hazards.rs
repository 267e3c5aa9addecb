//! Decides whether a fusion that a rule proposes computes what its members did, and where in the order it can run.
//! No rule looks at addresses itself.

use super::footprint::{Access, Footprint};
use super::{Schedule, Step};
use crate::error::Result;
use crate::ops::{Operation, fits};
use tracing::debug;

/// How many positions a member may move. This keeps the time for checking hazards linear in the graph's size.
pub const MAX_MEMBER_DISTANCE: usize = 128;

impl Schedule<'_> {
    /// Replaces the steps at these positions by one, if that is safe. Gives its position.
    pub(super) fn try_to_fuse(&mut self, members: &[usize], operation: Operation) -> Option<usize> {
        let mut members = members.to_vec();
        members.sort_unstable();
        members.dedup();
        let mut nodes: Vec<_> = members.iter().flat_map(|member| &self.step(*member).nodes).copied().collect();
        nodes.sort_unstable();

        let checked = self.check(&members, &nodes, &operation);
        let (position, footprint) =
            checked.inspect_err(|reason| debug!("not fusing nodes {nodes:?}: {reason}")).ok()?;
        for &node in &nodes {
            self.positions[node] = position;
        }
        for member in members {
            self.steps[member] = None;
        }
        self.steps[position] = Some(Step { operation, nodes, footprint: Some(footprint), wanted: Vec::new() });
        Some(position)
    }

    /// Both lists are sorted.
    fn check(&mut self, members: &[usize], nodes: &[usize], operation: &Operation) -> Result<(usize, Footprint)> {
        let (first, last) = (members[0], members[members.len() - 1]);
        fits(last - first <= MAX_MEMBER_DISTANCE, "they lie too far apart")?;
        let footprint = Footprint::of_fusion(operation, self.memory, self.device)?;
        self.check_values(members, nodes, &footprint)?;

        let shares: Vec<_> = members.iter().map(|member| (*member, self.share_of(*member, &footprint))).collect();
        let can_run_at =
            |position: &usize| shares.iter().all(|(own, share)| self.can_move(share, *own, *position, members));
        let position = [last].iter().chain(&members[..members.len() - 1]).copied().find(can_run_at);
        fits(position.is_some(), "a step between them has a hazard")?;
        Ok((position.unwrap_or(last), footprint))
    }

    /// The fused step must read only what its members got from others, and store all that others get from them.
    fn check_values(&self, members: &[usize], nodes: &[usize], fused: &Footprint) -> Result<()> {
        let is_member = |node: usize| nodes.binary_search(&node).is_ok();
        let old = || members.iter().map(|member| self.footprint(*member));
        for read in &fused.reads {
            let is_members = self.producer_of(read).is_some_and(is_member);
            let was_read = old().flat_map(|own| &own.reads).any(|own| own.is_of_same_value(read));
            fits(was_read && !is_members, "it loads a result that it computes")?;
        }
        for write in &fused.writes {
            let was_written = old().flat_map(|own| &own.writes).any(|own| own.is_of_same_value(write));
            fits(was_written && self.producer_of(write).is_some_and(is_member), "it writes what no member did")?;
        }

        let is_stored = |tensor: &_| fused.writes.iter().any(|write| write.covers(&Access::of(tensor)));
        for &node in nodes.iter().filter(|node| !is_stored(&self.graph[**node].result)) {
            let others = self.flow.readers(node).iter().filter(|reader| !is_member(reader.node));
            let mut needed = others.filter_map(|reader| self.graph[reader.node].source(reader.source));
            fits(
                self.flow.is_private(node) && needed.all(|part| is_stored(&part)),
                "it drops a result that is needed",
            )?;
        }

        // An optimizer's step changes its sources without being their producer. A value in registers would miss that.
        for &member in members {
            for read in &self.footprint(member).reads {
                if let Some(producer) = self.producer_of(read).filter(|node| is_member(*node)) {
                    let mut between = self.others_between(self.positions[producer], member, members);
                    fits(between.all(|other| !other.writes_any_of(read)), "a step between them changes a result")?;
                }
            }
        }
        Ok(())
    }

    /// The part of a fused step's footprint that was a member's.
    fn share_of(&self, member: usize, fused: &Footprint) -> Footprint {
        let own = self.footprint(member);
        let kept = |new: &[Access], old: &[Access]| {
            new.iter().filter(|access| old.iter().any(|own| own.is_of_same_value(access))).cloned().collect()
        };
        Footprint { reads: kept(&fused.reads, &own.reads), writes: kept(&fused.writes, &own.writes) }
    }

    fn can_move(&self, share: &Footprint, from: usize, to: usize, members: &[usize]) -> bool {
        self.others_between(from.min(to), from.max(to), members).all(|other| !other.has_hazard_with(share))
    }

    fn others_between(&self, first: usize, last: usize, members: &[usize]) -> impl Iterator<Item = &Footprint> {
        let others = (first..last).filter(|position| members.binary_search(position).is_err());
        others.filter_map(|position| self.steps[position].as_ref()?.footprint.as_ref())
    }

    fn footprint(&self, position: usize) -> &Footprint {
        self.step(position).footprint.as_ref().expect("each step has had its trial before any is fused")
    }

    fn producer_of(&self, access: &Access) -> Option<usize> {
        self.flow.node_numbered(access.producer)
    }
}
