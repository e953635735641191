//! Matrix products, a tile of the result at a time. Every element type is summed in `f32`.

use std::borrow::Cow;
use std::ops::Range;

use farwarp_protocol::command::{Element, Gemm, Matrix};
use farwarp_ptx_vm::{FaultKind, Memory};
use half::{bf16, f16};

use super::action::{bad_access, work_fault};
use crate::device::DeviceResult;

/// These bound the time between slices and the memory for converted operands.
const TILE_ROWS: usize = 512;
const TILE_COLUMNS: usize = 256;
const TILE_DEPTH: usize = 4096;

/// A rectangle of a column-major matrix in device memory.
struct Block {
    element: Element,
    address: u64,
    rows: usize,
    columns: usize,
    leading: usize,
    /// Whether the product sees it with rows and columns swapped.
    transposed: bool,
}

/// A block as `f32`s, with the distances from one of its rows, and columns, to the next.
struct Panel<'a> {
    values: Cow<'a, [f32]>,
    strides: [isize; 2],
}

impl Block {
    /// `rows` and `columns` are those of the matrix after any transposition.
    fn new(
        element: Element,
        matrix: &Matrix,
        batch: u64,
        rows: &Range<usize>,
        columns: &Range<usize>,
        transposed: bool,
    ) -> Self {
        let (rows, columns) = if transposed {
            (columns, rows)
        } else {
            (rows, columns)
        };
        let first = batch * matrix.stride
            + columns.start as u64 * u64::from(matrix.leading)
            + rows.start as u64;
        let address = matrix.address + first * width(element) as u64;
        Self {
            element,
            address,
            rows: rows.len(),
            columns: columns.len(),
            leading: matrix.leading as usize,
            transposed,
        }
    }

    fn bytes(&self) -> u64 {
        (((self.columns - 1) * self.leading + self.rows) * width(self.element)) as u64
    }

    /// The bytes of one column, among those of the block.
    fn column(&self, column: usize) -> Range<usize> {
        let start = column * self.leading;
        start * width(self.element)..(start + self.rows) * width(self.element)
    }

    /// The block must have been made contiguous.
    fn panel<'a>(&self, memory: &'a Memory) -> DeviceResult<Panel<'a>> {
        let describe = || format!("a matrix at {:#x}", self.address);
        let bytes = memory
            .view(self.address, self.bytes())
            .ok_or_else(|| work_fault(FaultKind::IllegalAddress(describe())))?;
        let (values, leading) = if self.element == Element::F32 {
            let values = bytemuck::try_cast_slice(bytes)
                .map_err(|_| work_fault(FaultKind::MisalignedAddress(describe())))?;
            (Cow::Borrowed(values), self.leading)
        } else {
            let elements =
                (0..self.columns).flat_map(|column| bytes[self.column(column)].chunks_exact(2));
            (
                elements.map(|bytes| decode(self.element, bytes)).collect(),
                self.rows,
            )
        };
        let strides = if self.transposed {
            [leading as isize, 1]
        } else {
            [1, leading as isize]
        };
        Ok(Panel { values, strides })
    }
}

fn width(element: Element) -> usize {
    if element == Element::F32 { 4 } else { 2 }
}

fn decode(element: Element, bytes: &[u8]) -> f32 {
    match element {
        Element::F32 => bytemuck::pod_read_unaligned(bytes),
        Element::F16 => f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
        _ => bf16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
    }
}

fn encode(element: Element, value: f32, bytes: &mut [u8]) {
    match element {
        Element::F32 => bytes.copy_from_slice(&value.to_le_bytes()),
        Element::F16 => bytes.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
        _ => bytes.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
    }
}

/// Adds the product of an `m` by `k` and a `k` by `n` panel to a dense column-major one.
fn accumulate(sums: &mut [f32], a: &Panel<'_>, b: &Panel<'_>, [m, k, n]: [usize; 3]) {
    let holds = |panel: &Panel<'_>, rows: usize, columns: usize| {
        (rows - 1) * panel.strides[0].unsigned_abs()
            + (columns - 1) * panel.strides[1].unsigned_abs()
            < panel.values.len()
    };
    assert!(
        holds(a, m, k) && holds(b, k, n) && sums.len() == m * n,
        "a panel is smaller than its shape"
    );
    let ([a_row, a_column], [b_row, b_column]) = (a.strides, b.strides);
    let (a, b, c) = (a.values.as_ptr(), b.values.as_ptr(), sums.as_mut_ptr());
    // SAFETY: strides are never negative, so by the assertion every element of `a` and `b` that
    // they reach lies in its slice. `sums` is borrowed exclusively and is exactly `m` by `n`.
    unsafe {
        matrixmultiply::sgemm(
            m, k, n, 1.0, a, a_row, a_column, b, b_row, b_column, 1.0, c, 1, m as isize,
        )
    }
}

/// Computes the tile with this number, and returns whether it was the last.
pub(super) fn compute_tile(product: &Gemm, tile: u64, memory: &mut Memory) -> DeviceResult<bool> {
    let &Gemm {
        element,
        alpha,
        beta,
        ..
    } = product;
    let [m, n] = [product.m, product.n].map(|size| size as usize);
    let (down, across) = (
        m.div_ceil(TILE_ROWS) as u64,
        n.div_ceil(TILE_COLUMNS) as u64,
    );
    let part =
        |index: usize, size: usize, whole: usize| index * size..whole.min((index + 1) * size);
    let rows = part((tile % down) as usize, TILE_ROWS, m);
    let columns = part((tile / down % across) as usize, TILE_COLUMNS, n);
    let batch = tile / down / across;

    let mut sums = vec![0.0; rows.len() * columns.len()];
    // As in BLAS, the factors are not read when they cannot matter.
    let k = if alpha == 0.0 { 0 } else { product.k as usize };
    for depth in (0..k.div_ceil(TILE_DEPTH)).map(|index| part(index, TILE_DEPTH, k)) {
        let a = Block::new(
            element,
            &product.a,
            batch,
            &rows,
            &depth,
            product.transpose_a,
        );
        let b = Block::new(
            element,
            &product.b,
            batch,
            &depth,
            &columns,
            product.transpose_b,
        );
        for block in [&a, &b] {
            memory
                .contiguous(block.address, block.bytes())
                .map_err(bad_access)?;
        }
        accumulate(
            &mut sums,
            &a.panel(memory)?,
            &b.panel(memory)?,
            [rows.len(), depth.len(), columns.len()],
        );
    }

    let c = Block::new(element, &product.c, batch, &rows, &columns, false);
    let result = memory
        .contiguous(c.address, c.bytes())
        .map_err(bad_access)?;
    for (column, sums) in sums.chunks_exact(c.rows).enumerate() {
        for (bytes, sum) in result[c.column(column)]
            .chunks_exact_mut(width(element))
            .zip(sums)
        {
            let kept = if beta == 0.0 {
                0.0
            } else {
                beta * decode(element, bytes)
            };
            encode(element, alpha * sum + kept, bytes);
        }
    }
    Ok((tile + 1) / down / across == u64::from(product.batch))
}
