//! Cuts long arrays into pages before they are unnested. DataFusion unnests a row in one step, and copies the row's
//! other columns for each element.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, ListArray, RecordBatch};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::error::Result;

/// The batch in pieces, none of whose `arrays` has more than `page` elements. A longer row is repeated for each page.
pub fn pages(batch: RecordBatch, arrays: Arc<[usize]>, page: usize) -> impl Iterator<Item = Result<RecordBatch>> {
    let (mut row, mut offset) = (0, 0);
    std::iter::from_fn(move || {
        let lists = arrays.iter().filter_map(|column| batch.column(*column).as_list_opt::<i32>());
        let longest = |row| lists.clone().map(|list| length(list, row)).max().unwrap_or(0);
        let (first, all) = (row, batch.num_rows());
        row = (first..all).find(|row| longest(*row) > page).unwrap_or(all);
        if row > first {
            return Some(Ok(batch.slice(first, row - first)));
        }
        let piece = (row < all).then(|| page_of(batch.slice(row, 1), &arrays, offset, page))?;
        offset += page;
        if offset >= longest(row) {
            (row, offset) = (row + 1, 0);
        }
        Some(piece)
    })
}

fn length(list: &ListArray, row: usize) -> usize {
    if list.is_valid(row) { list.value_length(row) as usize } else { 0 }
}

fn page_of(row: RecordBatch, arrays: &[usize], offset: usize, page: usize) -> Result<RecordBatch> {
    let mut columns = row.columns().to_vec();
    for position in arrays {
        let Some(list) = row.column(*position).as_list_opt::<i32>() else { continue };
        let start = offset.min(length(list, 0));
        let values = list.value(0).slice(start, page.min(length(list, 0) - start));
        let (field, _, _, nulls) = list.clone().into_parts();
        let offsets = OffsetBuffer::from_lengths([values.len()]);
        columns[*position] = Arc::new(ListArray::try_new(field, offsets, values, nulls)?);
    }
    Ok(RecordBatch::try_new(row.schema(), columns)?)
}
