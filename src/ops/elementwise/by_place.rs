//! Element-wise ops that depend on where a value is: triangles, diagonals, masks, ARANGE and ADD_ID.

use super::*;

/// TRI, DIAG, and older hosts' DIAG_MASK_INF and DIAG_MASK_ZERO.
pub fn band(node: &Node) -> Selection<Operation> {
    let ([mut source], result) = (operands(node, 1, usize::from(node.op != "DIAG"))?, node.result);
    // The lowest and the highest diagonal that are kept, counted upwards from the main one.
    let limits = match (node.op, node.parameters[0].cast_signed()) {
        ("TRI", lowest @ (0 | 1)) => [lowest, i32::MAX],
        ("TRI", 2) => [i32::MIN, 0],
        ("TRI", 3) => [i32::MIN, -1],
        ("DIAG", _) if source.shape[1] == 1 => {
            (source.shape[1], source.strides[1]) = (source.shape[0], 0);
            [0, 0]
        }
        ("DIAG_MASK_INF" | "DIAG_MASK_ZERO", past @ 0..) => [i32::MIN, past],
        _ => return Err(Declined("the mode is unknown")),
    };
    let outside = if node.op == "DIAG_MASK_INF" { f32::NEG_INFINITY } else { 0.0 };
    require(source.kind.is_float() && result.kind == source.kind, "the types are not one float type")?;
    require(source.shape == result.shape, "the shapes differ")?;
    unfused(move |binder| {
        let run = vector_width(&[&source, &result]);
        let call = Call::new(Kernel::Band)
            .constant(Constant::SourceType, source.kind.0)
            .constant(Constant::SourceWide, run > 1)
            .strided(binder.input(&source)?, vector_strides(&source, run))
            .strided(binder.output(&result)?, vector_strides(&result, run))
            .value(limits)
            .value(outside);
        push_over(binder, call, Extent::in_vectors(result.shape, run))
    })
}

pub fn arange(node: &Node) -> Selection<Operation> {
    let ([], result, start, step) = (operands(node, 0, 3)?, node.result, node.float(0), node.float(2));
    require(
        result.kind == Type::F32 && result.is_contiguous() && result.rows() == 1,
        "the result is no contiguous F32 row",
    )?;
    unfused(move |binder| {
        let count = result.shape[0];
        let arguments = kernel::Arange { dst: binder.span(&result)?, count, start, step };
        binder.push(arguments.launch(kernel::ArangeConsts {}, Grid::of_items(count)))
    })
}

pub fn add_rows(node: &Node) -> Selection<Operation> {
    let ([source, table, ids], result) = (operands(node, 3, 0)?, node.result);
    require_f32(&[source, table, result])?;
    require(ids.kind == Type::I32 && ids.shape[..2] == source.shape[1..3], "the ids do not fit")?;
    require(source.shape == result.shape && table.shape[0] == source.shape[0], "the shapes do not fit")?;
    unfused(move |binder| {
        let run = vector_width(&[&source, &table, &result]);
        let call = Call::new(Kernel::AddRows)
            .constant(Constant::SourceWide, run > 1)
            .strided(binder.input(&source)?, vector_strides(&source, run))
            .strided(binder.input(&table)?, vector_strides(&table, run))
            .sizes([table.shape[1]])
            .strided(binder.input(&ids)?, ids.strides)
            .strided(binder.output(&result)?, vector_strides(&result, run));
        push_over(binder, call, Extent::in_vectors(result.shape, run))
    })
}
