//! Everything that is built into the binary may be passed on under linkwire's own licence.

use std::process::Command;

use spdx::{Expression, ParseMode};

/// None of these asks for more than a notice.
const ALLOWED: &str = "0BSD Apache-2.0 BSD-2-Clause BSD-3-Clause BSL-1.0 CC0-1.0 CDLA-Permissive-2.0 ISC MIT MIT-0 \
    Unicode-3.0 Unlicense Zlib";

#[test]
fn every_dependency_has_a_permissive_licence() {
    let arguments = ["tree", "--locked", "--edges", "normal", "--prefix", "none", "--format", "{p}|{l}|"];
    let tree = Command::new(env!("CARGO")).args(arguments).current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    let listed = String::from_utf8(tree.stdout).unwrap();
    assert!(listed.contains("datafusion"), "{}", String::from_utf8_lossy(&tree.stderr));
    let is_allowed = |line: &&str| {
        let expression = Expression::parse_mode(line.split('|').nth(1).unwrap(), ParseMode::LAX);
        let allows = |id: spdx::LicenseId| ALLOWED.split_whitespace().any(|name| name == id.name);
        expression.is_ok_and(|expression| expression.evaluate(|asked| asked.license.id().is_some_and(allows)))
    };
    assert_eq!(listed.lines().filter(|line| !is_allowed(line)).collect::<Vec<_>>(), [""; 0]);
}
