//! Integer arithmetic: overflow is an error, and division truncates.

use datafusion::arrow::array::{ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType};
use datafusion::arrow::datatypes::{Int16Type, Int32Type, Int64Type};

use super::{division_by_zero, out_of_range};
use crate::error::Result;
use crate::functions::builtin::Call;
use crate::functions::rows::{Int2, Int4, Int8, Text};
use crate::functions::table::{Table, like_first};
use crate::types::SqlType;

macro_rules! define_width {
    ($table:ident, $ty:ident, $layout:ty, $native:ty) => {
        let both = [SqlType::$ty, SqlType::$ty];
        $table.kernel("+", &both, like_first, |call| checked::<$layout>(call, <$native>::checked_add));
        $table.kernel("-", &both, like_first, |call| checked::<$layout>(call, <$native>::checked_sub));
        $table.kernel("*", &both, like_first, |call| checked::<$layout>(call, <$native>::checked_mul));
        $table.kernel("/", &both, like_first, |call| checked::<$layout>(call, <$native>::checked_div));
        $table.kernel("%", &both, like_first, |call| {
            checked::<$layout>(call, |a, b| (b != 0).then(|| a.wrapping_rem(b)))
        });
        functions! { $table;
            try "neg"(a: $ty) -> $ty = a.checked_neg().ok_or_else(|| out_of_range(&SqlType::$ty))?;
            try "abs"(a: $ty) -> $ty = a.checked_abs().ok_or_else(|| out_of_range(&SqlType::$ty))?;
            fn "&"(a: $ty, b: $ty) -> $ty = a & b;
            fn "|"(a: $ty, b: $ty) -> $ty = a | b;
            fn "#"(a: $ty, b: $ty) -> $ty = a ^ b;
            fn "~"(a: $ty) -> $ty = !a;
        }
    };
}

pub fn define(table: &mut Table) {
    define_width!(table, Int2, Int16Type, i16);
    define_width!(table, Int4, Int32Type, i32);
    define_width!(table, Int8, Int64Type, i64);
    functions! { table;
        fn "<<"(a: Int2, bits: Int4) -> Int2 = i32::from(a).wrapping_shl(bits as u32) as i16;
        fn ">>"(a: Int2, bits: Int4) -> Int2 = i32::from(a).wrapping_shr(bits as u32) as i16;
        fn "<<"(a: Int4, bits: Int4) -> Int4 = a.wrapping_shl(bits as u32);
        fn ">>"(a: Int4, bits: Int4) -> Int4 = a.wrapping_shr(bits as u32);
        fn "<<"(a: Int8, bits: Int4) -> Int8 = a.wrapping_shl(bits as u32);
        fn ">>"(a: Int8, bits: Int4) -> Int8 = a.wrapping_shr(bits as u32);
        try "gcd"(a: Int4, b: Int4) -> Int4 = narrow(gcd(a.into(), b.into()), &SqlType::Int4)?;
        try "gcd"(a: Int8, b: Int8) -> Int8 = narrow(gcd(a.into(), b.into()), &SqlType::Int8)?;
        try "lcm"(a: Int4, b: Int4) -> Int4 = narrow(lcm(a.into(), b.into()), &SqlType::Int4)?;
        try "lcm"(a: Int8, b: Int8) -> Int8 = narrow(lcm(a.into(), b.into()), &SqlType::Int8)?;
        fn "to_hex"(a: Int4) -> Text = format!("{a:x}");
        fn "to_hex"(a: Int8) -> Text = format!("{a:x}");
    }
}

/// Applies a checked operation. Nothing overflows with zero on the right, so a failure there is a division by zero.
fn checked<T: ArrowPrimitiveType>(
    call: Call,
    op: impl Fn(T::Native, T::Native) -> Option<T::Native>,
) -> Result<ArrayRef> {
    call.combine::<T>(op, |_, right| if right.is_zero() { division_by_zero() } else { out_of_range(call.returns) })
}

pub fn narrow<T: TryFrom<i128>>(value: i128, ty: &SqlType) -> Result<T> {
    T::try_from(value).map_err(|_| out_of_range(ty))
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

fn lcm(a: i128, b: i128) -> i128 {
    (a * b).abs().checked_div(gcd(a, b)).unwrap_or(0)
}
